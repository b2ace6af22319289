// Enough of CUDA C++ to run our kernels as host C++. Blocks run one after another. A block's
// threads are fibers, each of which runs until it ends or meets a barrier or a shuffle.

#define __CUDACC__
#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("shared_memory")))
#define EXPORT extern "C" __attribute__((visibility("default")))

struct __align__(16) float4 { float x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx, gridDim;

#define FROM_LIBM(name) static inline float name(float x) { return __builtin_##name##f(x); }
FROM_LIBM(exp) FROM_LIBM(log) FROM_LIBM(sqrt) FROM_LIBM(sin) FROM_LIBM(cos) FROM_LIBM(atan)
FROM_LIBM(fabs)
static inline float pow(float x, float y) { return __builtin_powf(x, y); }
static inline float fmax(float x, float y) { return __builtin_fmaxf(x, y); }
static inline int min(int a, int b) { return a < b ? a : b; }
static inline int max(int a, int b) { return a > b ? a : b; }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

namespace emulation {

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 1 << 18 };
enum State { READY, AT_BARRIER, AT_SHUFFLE, ENDED };
enum Fault { NONE, DIVERGENT_BARRIER, INCOMPLETE_SHUFFLE };

static struct Thread {
    void *stack;
    State state;
    int barrier, gap;
    float offered, received;
} threads[MAX_THREADS];
static void *scheduler_stack, **arguments;
static void (*body)();

// Pushes the registers that a call preserves, swaps stacks, and pops the other side's.
__attribute__((naked, noinline)) static void switch_stack(void **save, void *resume) {
#ifdef __x86_64__
#define SAVED_WORDS 8
#define RETURN_SLOT 6
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
#else
#define SAVED_WORDS 20
#define RETURN_SLOT 1
#define PAIRS(each)                                                                       \
    each(x29, x30, 0) each(x19, x20, 16) each(x21, x22, 32) each(x23, x24, 48)            \
    each(x25, x26, 64) each(x27, x28, 80) each(d8, d9, 96) each(d10, d11, 112)            \
    each(d12, d13, 128) each(d14, d15, 144)
#define SAVE(a, b, at) "stp " #a ", " #b ", [sp, " #at "]\n"
#define RESTORE(a, b, at) "ldp " #a ", " #b ", [sp, " #at "]\n"
    asm("sub sp, sp, 160\n" PAIRS(SAVE) "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
        PAIRS(RESTORE) "add sp, sp, 160\n ret");
#endif
}

static Thread &pause(State state) {
    Thread &self = threads[threadIdx.x];
    self.state = state;
    switch_stack(&self.stack, scheduler_stack);
    return self;
}

static void start() {
    body();
    pause(ENDED);
}

// Lets every warp that has met at a shuffle go on, or else the block that has met at a barrier.
static Fault release(int count, bool &ended) {
    bool shuffled = false;
    for (int t = 0; t < count; ++t) {
        if (threads[t].state != AT_SHUFFLE) continue;
        for (int other = t / WARP * WARP; other < t / WARP * WARP + WARP; ++other)
            if (other >= count || threads[other].state != AT_SHUFFLE) return INCOMPLETE_SHUFFLE;
        threads[t].received = threads[t ^ threads[t].gap].offered;
        shuffled = true;
    }
    for (int t = 1; t < count && !shuffled; ++t)
        if (threads[t].state != threads[0].state || threads[t].barrier != threads[0].barrier)
            return DIVERGENT_BARRIER;
    ended = !shuffled && threads[0].state == ENDED;
    for (int t = 0; t < count; ++t)
        if (!shuffled || threads[t].state == AT_SHUFFLE) threads[t].state = READY;
    return NONE;
}

extern "C" __attribute__((weak)) char __start_shared_memory[], __stop_shared_memory[];

// Every other block takes its threads backwards, and shared memory starts as NaN. So a missing
// barrier, or a read of what was never written, changes the result.
static Fault run_block(int count, char *stacks) {
    for (char *byte = __start_shared_memory; byte < __stop_shared_memory; ++byte) *byte = -1;
    for (int t = 0; t < count; ++t) {
        void **frame = (void **)(stacks + (t + 1L) * STACK_BYTES - t % 64 * 1024) - SAVED_WORDS;
        frame[RETURN_SLOT] = (void *)start;
        threads[t] = {frame, READY};
    }
    for (bool ended = false; !ended;) {
        for (int turn = 0; turn < count; ++turn) {
            threadIdx.x = blockIdx.x % 2 ? count - 1 - turn : turn;
            if (threads[threadIdx.x].state == READY)
                switch_stack(&scheduler_stack, threads[threadIdx.x].stack);
        }
        if (const Fault fault = release(count, ended)) return fault;
    }
    return NONE;
}

template <class Type> constexpr char code = 'P';
template <> constexpr char code<int> = 'i';
template <> constexpr char code<long long> = 'l';
template <> constexpr char code<float> = 'f';

// A letter for each parameter, as numpy names its types.
template <class... Types> const char *signature(void (*)(Types...)) {
    static const char letters[] = {code<Types>..., 0};
    return letters;
}

template <class, int... places> struct Call {
    template <class... Types> static void with_arguments(void (*kernel)(Types...)) {
        kernel(*(Types *)arguments[places]...);
    }
};

template <class... Types> void call(void (*kernel)(Types...)) {
    __make_integer_seq<Call, int, sizeof...(Types)>::with_arguments(kernel);
}

}  // namespace emulation

static void meet(int barrier) {
    emulation::threads[threadIdx.x].barrier = barrier;
    emulation::pause(emulation::AT_BARRIER);
}
#define __syncthreads() meet(__COUNTER__ + 1)

static float __shfl_xor_sync(unsigned mask, float value, int gap) {
    if (mask != 0xffffffffu) __builtin_trap();
    emulation::threads[threadIdx.x].offered = value;
    emulation::threads[threadIdx.x].gap = gap;
    return emulation::pause(emulation::AT_SHUFFLE).received;
}

// What the stand-in for CuPy calls. Blocks run from the last, as nothing promises their order.
#define ENTRY_POINTS(kernel)                                                              \
    EXPORT const char *parameter_types() { return emulation::signature(kernel); }         \
    EXPORT int launch_bound() { return GROUP_SIZE; }                                      \
    EXPORT int launch_grid(int blocks, int count, void **values, char *stacks) {          \
        emulation::arguments = values;                                                    \
        emulation::body = [] { emulation::call(kernel); };                                \
        gridDim.x = blocks;                                                               \
        for (blockIdx.x = blocks; blockIdx.x--;)                                          \
            if (const int fault = emulation::run_block(count, stacks)) return fault;      \
        return 0;                                                                         \
    }
