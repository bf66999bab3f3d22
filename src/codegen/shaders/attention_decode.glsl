// The first half of split-KV attention (flash decoding), for a decoder's step with one or a few queries.
//
// A workgroup has one query and one split of the keys; `point` numbers these combinations. Its invocations form
// clusters of CLUSTER_SIZE, and the invocations of a cluster share the elements of one key at a time. Each cluster
// keeps its own online softmax. At the end the clusters are merged, and the workgroup stores its weighted sums, its
// largest score and the total of its weights, for a second dispatch to combine with those of the other splits.
//
// A vector has 8 elements. Each invocation has HEAD_VECTORS vectors of a key, and VALUE_VECTORS of a value. The hooks:
//   mat2x4 load_query, load_key, load_value(int point, int key, int vector)    give zeros beyond the last element
//   float score(int point, int key, float dot_product)
//   void store(int point, int column, float value)

const int clusters = WORKGROUP_SIZE / CLUSTER_SIZE;
// The largest score starts finite, not at minus infinity. A masked key then gets the weight exp(-inf) = 0, where
// exp(-inf - -inf) would be NaN.
const float lowest = -3.40282347e+38;

shared float cluster_sums[clusters][CLUSTER_SIZE * 8];
shared vec2 cluster_statistics[clusters];

int cluster, index_in_cluster;

float sum_in_cluster(float value) {
#if SHUFFLES
  [[unroll]] for (uint stride = 1u; stride < CLUSTER_SIZE; stride *= 2u) value += subgroupShuffleXor(value, stride);
  return value;
#else
  cluster_sums[cluster][index_in_cluster] = value;
  barrier();
  float sum = 0.0;
  EACH(other, CLUSTER_SIZE) sum += cluster_sums[cluster][other];
  barrier();
  return sum;
#endif
}

mat2x4 query[HEAD_VECTORS], sums[VALUE_VECTORS];
float largest = lowest, total = 0.0;

// A key index beyond the end loads the last key again, and is ignored afterwards. A branch around the loads would stop
// the driver from issuing them together.
void attend(int point, int first, int end) {
  float scores[KEYS_PER_ITERATION];
  mat2x4 values[KEYS_PER_ITERATION][VALUE_VECTORS];
  EACH(k, KEYS_PER_ITERATION) {
    int key = min(first + k * clusters, end - 1);
    scores[k] = 0.0;
    EACH(d, HEAD_VECTORS) {
      mat2x4 vector = load_key(point, key, d * CLUSTER_SIZE + index_in_cluster);
      scores[k] += dot(query[d][0], vector[0]) + dot(query[d][1], vector[1]);
    }
    EACH(c, VALUE_VECTORS) values[k][c] = load_value(point, key, c * CLUSTER_SIZE + index_in_cluster);
  }
  float before = largest;
  EACH(k, KEYS_PER_ITERATION) {
    scores[k] = score(point, min(first + k * clusters, end - 1), sum_in_cluster(scores[k]));
    largest = max(largest, scores[k]);
  }
  float scale = exp(before - largest);
  total *= scale;
  EACH(c, VALUE_VECTORS) sums[c] *= scale;
  EACH(k, KEYS_PER_ITERATION) if (first + k * clusters < end) {
    float weight = exp(scores[k] - largest);
    total += weight;
    EACH(c, VALUE_VECTORS) sums[c] += weight * values[k][c];
  }
}

void merge_and_store(int point, int vector) {
  if (vector > 0) barrier();
  EACH(e, 8) cluster_sums[cluster][index_in_cluster * 8 + e] = sums[vector][e / 4][e % 4];
  if (index_in_cluster == 0) cluster_statistics[cluster] = vec2(largest, total);
  barrier();
  for (int place = cluster * CLUSTER_SIZE + index_in_cluster; place < CLUSTER_SIZE * 8; place += WORKGROUP_SIZE) {
    float largest_of_all = lowest, total_of_all = 0.0, sum = 0.0;
    for (int other = 0; other < clusters; ++other) largest_of_all = max(largest_of_all, cluster_statistics[other].x);
    for (int other = 0; other < clusters; ++other) {
      float scale = exp(cluster_statistics[other].x - largest_of_all);
      total_of_all += scale * cluster_statistics[other].y;
      sum += scale * cluster_sums[other][place];
    }
    int column = vector * CLUSTER_SIZE * 8 + place;
    if (column < STATISTICS_COLUMN) store(point, column, sum);
    if (column < 2) store(point, STATISTICS_COLUMN + column, column == 0 ? largest_of_all : total_of_all);
  }
}

void main() {
  int point = group_number();
  if (point >= POINTS) return;
  uint invocation = uint(INVOCATION);
  cluster = int(invocation / CLUSTER_SIZE);
  index_in_cluster = int(invocation % CLUSTER_SIZE);
  EACH(d, HEAD_VECTORS) query[d] = load_query(point, 0, d * CLUSTER_SIZE + index_in_cluster);
  EACH(c, VALUE_VECTORS) sums[c] = mat2x4(0.0);

  int begin = (point % SPLITS) * KEYS_PER_SPLIT, end = min(begin + KEYS_PER_SPLIT, KEYS);
  [[dont_unroll]] for (int first = begin; first < end; first += clusters * KEYS_PER_ITERATION) attend(point, first + cluster, end);
  EACH(c, VALUE_VECTORS) merge_and_store(point, c);
}
