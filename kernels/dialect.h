// Everything in which CUDA C++, OpenCL C 1.2 and plain C differ, but for the vectors of teams.h.

#if defined(__clang__) && defined(__x86_64__) && LANES == 16
// Without this, LLVM may cut each vector into two halves.
#define WHOLE_VECTORS __attribute__((min_vector_width(512)))
#else
#define WHOLE_VECTORS
#endif

#if defined(__CUDACC__)
typedef unsigned int uint;
typedef unsigned char uchar;
typedef long long wide;
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_SIZE, RESIDENT_GROUPS)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define LOCAL_ARRAY __shared__ __align__(16)
#define BARRIER() __syncthreads()
#define GROUP ((int)blockIdx.x)
#define GROUPS ((int)gridDim.x)
#define THREAD ((int)threadIdx.x)
#define FLOAT_OF_BITS(bits) __uint_as_float(bits)
#elif defined(PLAIN_C)
// Only the CPU shape. GROUP and GROUPS are arguments, which entry.c adds.
typedef unsigned int uint;
typedef unsigned char uchar;
typedef long long wide;
typedef unsigned long long uwide;
#define KERNEL static WHOLE_VECTORS
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL
#define THREAD 0
#define BARRIER()
#define FLOAT_OF_BITS(bits) __builtin_bit_cast(float, bits)
#define lowest_bit __builtin_ctzll
#define PREFETCH __builtin_prefetch
#define fabs __builtin_elementwise_abs
#define sqrt __builtin_elementwise_sqrt
FUNCTION int min(int a, int b) { return a < b ? a : b; }
FUNCTION int max(int a, int b) { return a > b ? a : b; }
FUNCTION float fmax(float a, float b) { return a > b ? a : b; }
#else
typedef long wide;
typedef ulong uwide;
#define PREFETCH(address)
#define lowest_bit(word) popcount(((word) - 1) & ~(word))
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) WHOLE_VECTORS
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_ARRAY __local __attribute__((aligned(16)))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define GROUP ((int)get_group_id(0))
#define GROUPS ((int)get_num_groups(0))
#define THREAD ((int)get_local_id(0))
#define FLOAT_OF_BITS(bits) as_float(bits)
#endif

#define ENDLESS FLOAT_OF_BITS(0x7f800000u)
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")
#define CEIL_DIV(count, size) (((count) + (size) - 1) / (size))

// An array argument is three: OpenCL 1.2 cannot pass a pointer into the middle of a buffer.
#define ARRAY(type, name) GLOBAL type *name##_buffer, wide name##_offset, wide name##_stride
#define IN(name) ARRAY(const float, name)
#define OUT(name) ARRAY(float, name)
#define AT(name, member) (name##_buffer + name##_offset + (member) * name##_stride)
