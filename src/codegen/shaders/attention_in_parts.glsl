// Attention for one query and one part of its keys in each workgroup; together they make an item. A team of
// invocations takes a key at a time, with a running softmax of its own, and the teams are merged at the end.
//
// A vector is 8 elements, and each member has DEPTH_VECTORS of a key and COLUMN_VECTORS of a value. The hooks:
//   mat2x4 load_query, load_key, load_value(int item, int key, int vector)    zero beyond the end
//   float score(int item, int key, float product)
//   void store(int item, int column, float value)

const int teams = INVOCATIONS / TEAM;
// The largest score stays finite, so that a masked key weighs 0 and not NaN.
const float lowest = -3.40282347e+38;

shared float team_sums[teams][TEAM * 8];
shared vec2 team_statistics[teams];

int team, member;

float sum_in_team(float value) {
#if SHUFFLES
  [[unroll]] for (uint stride = 1u; stride < TEAM; stride *= 2u) value += subgroupShuffleXor(value, stride);
  return value;
#else
  team_sums[team][member] = value;
  barrier();
  float sum = 0.0;
  EACH(other, TEAM) sum += team_sums[team][other];
  barrier();
  return sum;
#endif
}

mat2x4 query[DEPTH_VECTORS], sums[COLUMN_VECTORS];
float largest = lowest, total = 0.0;

// Keys beyond the end repeat the last one, so that no test keeps the loads apart.
void attend(int item, int first, int end) {
  float scores[KEYS_AT_ONCE];
  mat2x4 values[KEYS_AT_ONCE][COLUMN_VECTORS];
  EACH(k, KEYS_AT_ONCE) {
    int key = min(first + k * teams, end - 1);
    scores[k] = 0.0;
    EACH(d, DEPTH_VECTORS) {
      mat2x4 vector = load_key(item, key, d * TEAM + member);
      scores[k] += dot(query[d][0], vector[0]) + dot(query[d][1], vector[1]);
    }
    EACH(c, COLUMN_VECTORS) values[k][c] = load_value(item, key, c * TEAM + member);
  }
  float before = largest;
  EACH(k, KEYS_AT_ONCE) {
    scores[k] = score(item, min(first + k * teams, end - 1), sum_in_team(scores[k]));
    largest = max(largest, scores[k]);
  }
  float fading = exp(before - largest);
  total *= fading;
  EACH(c, COLUMN_VECTORS) sums[c] *= fading;
  EACH(k, KEYS_AT_ONCE) if (first + k * teams < end) {
    float weight = exp(scores[k] - largest);
    total += weight;
    EACH(c, COLUMN_VECTORS) sums[c] += weight * values[k][c];
  }
}

void merge_and_store(int item, int vector) {
  if (vector > 0) barrier();
  EACH(lane, 8) team_sums[team][member * 8 + lane] = sums[vector][lane / 4][lane % 4];
  if (member == 0) team_statistics[team] = vec2(largest, total);
  barrier();
  for (int place = team * TEAM + member; place < TEAM * 8; place += INVOCATIONS) {
    float largest_of_all = lowest, total_of_all = 0.0, sum = 0.0;
    for (int other = 0; other < teams; ++other) largest_of_all = max(largest_of_all, team_statistics[other].x);
    for (int other = 0; other < teams; ++other) {
      float fading = exp(team_statistics[other].x - largest_of_all);
      total_of_all += fading * team_statistics[other].y;
      sum += fading * team_sums[other][place];
    }
    int column = vector * TEAM * 8 + place;
    if (column < STATISTICS) store(item, column, sum);
    if (column < 2) store(item, STATISTICS + column, column == 0 ? largest_of_all : total_of_all);
  }
}

void main() {
  int item = group_number();
  if (item >= ITEMS) return;
  uint invocation = uint(INVOCATION);
  team = int(invocation / TEAM);
  member = int(invocation % TEAM);
  EACH(d, DEPTH_VECTORS) query[d] = load_query(item, 0, d * TEAM + member);
  EACH(c, COLUMN_VECTORS) sums[c] = mat2x4(0.0);

  int share = (KEYS + PARTS - 1) / PARTS, begin = (item % PARTS) * share, end = min(begin + share, KEYS);
  [[dont_unroll]] for (int first = begin; first < end; first += teams * KEYS_AT_ONCE) attend(item, first + team, end);
  EACH(c, COLUMN_VECTORS) merge_and_store(item, c);
}
