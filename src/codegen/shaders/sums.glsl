// The sums of a product, four at a time, and how those come from their bits and go back.

#if VECTOR == 16
#define Sum int
#define FourSums ivec4
#define SUMS_OF(bits) ivec4(bits)
#define BITS_OF(sums) uvec4(sums)
#else
#define Sum float
#define FourSums vec4
#define SUMS_OF(bits) uintBitsToFloat(bits)
#define BITS_OF(sums) floatBitsToUint(sums)
#endif
