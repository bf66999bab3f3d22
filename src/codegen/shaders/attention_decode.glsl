// The first half of split-KV attention (flash decoding), for a decoder's step with one or a few queries.
//
// A workgroup has one split of the keys, and QUERIES of the SIZE_M queries that read those keys. Its invocations form
// clusters of CLUSTER_SIZE, and the invocations of a cluster share the elements of one key at a time. Each cluster
// keeps its own online softmax. At the end the clusters are merged, and the workgroup stores each query's weighted sums,
// largest score and total of weights, for a second dispatch to combine with those of the other splits.
//
// A vector has 8 elements. Each invocation has HEAD_VECTORS vectors of a key, and VALUE_VECTORS of a value. The hooks are
// that of key_range_hook.hpp, and these:
//   mat2x4 load_query(int batch, int query, int vector)             gives zeros beyond the last element
//   mat2x4 load_key, load_value(int batch, int key, int vector)     likewise
//   float score(int batch, int query, int key, float dot_product)
//   void store(int batch, int query, int split, int column, float value)

const int clusters = WORKGROUP_SIZE / CLUSTER_SIZE, width = CLUSTER_SIZE * 8;
// The largest score starts finite, not at minus infinity. A masked key then gets the weight exp(-inf) = 0, where
// exp(-inf - -inf) would be NaN.
const float lowest = -3.40282347e+38;

shared float cluster_sums[QUERIES][clusters][width];
shared vec2 cluster_statistics[QUERIES][clusters];

int batch, first_query, split, cluster, index_in_cluster;

// Where a workgroup reaches beyond the last query, it computes that query again.
int query_of(int q) { return min(first_query + q, SIZE_M - 1); }

float sum_in_cluster(float value) {
#if SHUFFLES
  [[unroll]] for (uint stride = 1u; stride < CLUSTER_SIZE; stride *= 2u) value += subgroupShuffleXor(value, stride);
  return value;
#else
  cluster_sums[0][cluster][index_in_cluster] = value;
  barrier();
  float sum = 0.0;
  EACH(other, CLUSTER_SIZE) sum += cluster_sums[0][cluster][other];
  barrier();
  return sum;
#endif
}

mat2x4 queries[QUERIES][HEAD_VECTORS], sums[QUERIES][VALUE_VECTORS];
float largest[QUERIES], totals[QUERIES];

// A key index beyond the end loads the last key again, and is ignored afterwards. A branch around the loads would stop
// the driver from issuing them together.
void attend(int first, int end) {
  float scores[QUERIES][KEYS_PER_ITERATION];
  mat2x4 values[KEYS_PER_ITERATION][VALUE_VECTORS];
  EACH(k, KEYS_PER_ITERATION) {
    int key = min(first + k * clusters, end - 1);
    EACH(q, QUERIES) scores[q][k] = 0.0;
    EACH(d, HEAD_VECTORS) {
      mat2x4 vector = load_key(batch, key, d * CLUSTER_SIZE + index_in_cluster);
      EACH(q, QUERIES) EACH(e, 8) scores[q][k] += queries[q][d][e / 4][e % 4] * vector[e / 4][e % 4];
    }
    EACH(c, VALUE_VECTORS) values[k][c] = load_value(batch, key, c * CLUSTER_SIZE + index_in_cluster);
  }
  EACH(q, QUERIES) {
    float before = largest[q];
    EACH(k, KEYS_PER_ITERATION) {
      scores[q][k] = score(batch, query_of(q), min(first + k * clusters, end - 1), sum_in_cluster(scores[q][k]));
      largest[q] = max(largest[q], scores[q][k]);
    }
    float scale = exp(before - largest[q]);
    totals[q] *= scale;
    EACH(c, VALUE_VECTORS) sums[q][c] *= scale;
  }
  EACH(k, KEYS_PER_ITERATION) if (first + k * clusters < end) EACH(q, QUERIES) {
    float weight = exp(scores[q][k] - largest[q]);
    totals[q] += weight;
    EACH(c, VALUE_VECTORS) sums[q][c] += weight * values[k][c];
  }
}

// Rescales each cluster's sums and totals to the largest score of the workgroup, after which they can simply be added.
void rescale_to_workgroup() {
  if (index_in_cluster == 0) EACH(q, QUERIES) cluster_statistics[q][cluster].x = largest[q];
  barrier();
  EACH(q, QUERIES) {
    float own = largest[q];
#if SHUFFLES
    for (int other = index_in_cluster; other < clusters; other += CLUSTER_SIZE) largest[q] = max(largest[q], cluster_statistics[q][other].x);
    [[unroll]] for (uint stride = 1u; stride < CLUSTER_SIZE; stride *= 2u) largest[q] = max(largest[q], subgroupShuffleXor(largest[q], stride));
#else
    for (int other = 0; other < clusters; ++other) largest[q] = max(largest[q], cluster_statistics[q][other].x);
#endif
    float scale = exp(own - largest[q]);
    totals[q] *= scale;
    EACH(c, VALUE_VECTORS) sums[q][c] *= scale;
  }
}

void merge_and_store(int vector) {
  barrier();
  EACH(q, QUERIES) {
    EACH(e, 8) cluster_sums[q][cluster][e * CLUSTER_SIZE + index_in_cluster] = sums[q][vector][e / 4][e % 4];
    if (index_in_cluster == 0) cluster_statistics[q][cluster] = vec2(largest[q], totals[q]);
  }
  barrier();
  for (uint place = uint(cluster * CLUSTER_SIZE + index_in_cluster); place < QUERIES * width; place += WORKGROUP_SIZE) {
    int q = int(place / width), slot = int(place % width), column = vector * width + slot % CLUSTER_SIZE * 8 + slot / CLUSTER_SIZE;
    float total = 0.0, sum = 0.0;
    for (int other = 0; other < clusters; ++other) {
      total += cluster_statistics[q][other].y;
      sum += cluster_sums[q][other][slot];
    }
    if (column < STATISTICS_COLUMN) store(batch, query_of(q), split, column, sum);
    if (column < 2) store(batch, query_of(q), split, STATISTICS_COLUMN + column, column == 0 ? cluster_statistics[q][0].x : total);
  }
}

void main() {
  uint group = uint(group_number()), query_groups = uint((SIZE_M + QUERIES - 1) / QUERIES), invocation = uint(INVOCATION);
  first_query = int(group % query_groups) * QUERIES;
  split = int(group / query_groups % SPLITS);
  batch = int(group / query_groups / SPLITS);
  if (batch >= BATCHES) return;
  cluster = int(invocation / CLUSTER_SIZE);
  index_in_cluster = int(invocation % CLUSTER_SIZE);
  EACH(q, QUERIES) {
    EACH(d, HEAD_VECTORS) queries[q][d] = load_query(batch, query_of(q), d * CLUSTER_SIZE + index_in_cluster);
    EACH(c, VALUE_VECTORS) sums[q][c] = mat2x4(0.0);
    largest[q] = lowest;
    totals[q] = 0.0;
  }

  // The splits divide only the keys that are not masked, so a sliding window or a short row keeps all of them busy.
#if HAS_KEY_RANGE
  ivec2 range = key_range(batch, first_query, query_of(QUERIES - 1));
#else
  ivec2 range = ivec2(0, KEYS);
#endif
  int keys_per_split = int(uint(range.y - range.x + SPLITS - 1) / SPLITS);
  int begin = range.x + split * keys_per_split, end = min(begin + keys_per_split, range.y);
  [[dont_unroll]] for (int first = begin; first < end; first += clusters * KEYS_PER_ITERATION) attend(first + cluster, end);
  rescale_to_workgroup();
  EACH(c, VALUE_VECTORS) merge_and_store(c);
}
