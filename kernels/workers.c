// Runs a list of launches, many times over, on several threads without returning to Python.
//
// A launch is a phase, and its work-groups are pieces. Every worker goes through the phases in
// order. In each it claims its own share of the pieces, whose data is still in its cache, and then
// what the others have left. It waits only for pieces that a running worker has claimed, so a
// worker that wakes late, or loses its core between pieces, delays nobody.
//
// Pieces are numbered through the whole run. A worker adds to `done` with release ordering and
// reads it with acquire ordering, which makes each phase's writes visible to the next.
{% include "freestanding.h" %}

typedef long long wide;
#define LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_fetch_add(place, value, __ATOMIC_SEQ_CST)
#define EXCHANGE(place, value) __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST)
// What different threads write lies in different cache lines, which are 128 bytes on some CPUs.
#define OWN_LINE _Alignas(128)
// A wait spins this often, for some tens of microseconds, and then sleeps.
#define SPINS 2000

typedef struct {
    void (*kernel)(int piece, int pieces, const void *arguments);
    const void *arguments;
    __SIZE_TYPE__ pieces;
} Phase;

enum { INVITED, WORKING, IDLE };

typedef struct {
    OWN_LINE wide next_piece;  // of its share
    OWN_LINE wide state;
    int asleep;
    void *alarm;  // a held lock: the worker sleeps by acquiring it, until another releases it
} Worker;

typedef struct {
    OWN_LINE wide done;
    int sleepers;
    OWN_LINE const Phase *phases;
    int phase_count, times, threads;
    // Python's own locks, which exist on every system and need no interpreter.
    int (*acquire)(void *lock, int wait);
    void (*release)(void *lock);
    Worker workers[];
} Pool;

// Denormal floats are many times slower, so kernels run with them flushed to zero.
#if defined(__x86_64__)
#define FLUSH_DENORMALS 0x8040
static wide float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(wide mode) { __builtin_ia32_ldmxcsr(mode); }
static void pause(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1 << 24)
static wide float_mode(void) { return __builtin_arm_rsr64("fpcr"); }
static void set_float_mode(wide mode) { __builtin_arm_wsr64("fpcr", mode); }
static void pause(void) { __builtin_arm_isb(15); }
#else
#define FLUSH_DENORMALS 0
static wide float_mode(void) { return 0; }
static void set_float_mode(wide mode) {}
static void pause(void) {}
#endif

// Windows grows a stack only a page at a time, and a kernel's arrays may span many.
static __attribute__((noinline)) void commit_stack(void) {
#ifdef _WIN32
    volatile char stack[640 << 10];
    for (int at = sizeof stack - 1; at >= 0; at -= 4096) stack[at] = 0;
#endif
}

// Gives the mode to go back to.
static wide prepare_thread(void) {
    const wide mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    commit_stack();
    return mode;
}

static bool replace(wide *place, wide expected, wide value) {
    return __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

static void wake(Pool *pool, Worker *worker) {
    if (LOAD(&worker->asleep) && EXCHANGE(&worker->asleep, 0)) pool->release(worker->alarm);
}

// Returns once lowest <= *value <= highest. Whoever makes that so must then wake the worker.
static void wait_for(Pool *pool, Worker *self, const wide *value, wide lowest, wide highest) {
#define IS_READY() (seen = LOAD(value), lowest <= seen && seen <= highest)
    wide seen;
    for (int spin = 0; spin < SPINS; ++spin, pause())
        if (IS_READY()) return;
    const int on_pieces = value == &pool->done;
    ADD(&pool->sleepers, on_pieces);
    while (!IS_READY()) {
        STORE(&self->asleep, 1);
        // If another thread has cleared the flag, it releases the alarm, and that must be taken.
        if (!IS_READY() || !EXCHANGE(&self->asleep, 0)) pool->acquire(self->alarm, 1);
    }
    ADD(&pool->sleepers, -on_pieces);
}

// Runs what is left of one worker's share of a phase, whose first piece has the number `first`.
static int run_share(Pool *pool, int owner, const Phase *phase, wide first) {
    const wide pieces = phase->pieces, threads = pool->threads;
    const wide start = first + (pieces * owner + threads - 1) / threads;
    const wide end = first + (pieces * (owner + 1) + threads - 1) / threads;
    wide *next = &pool->workers[owner].next_piece;
    int count = 0;
    while (start < end) {
        const wide seen = LOAD(next), piece = seen < start ? start : seen;
        if (piece >= end) break;
        if (!replace(next, seen, piece + 1)) continue;
        phase->kernel(piece - first, pieces, phase->arguments);
        ++count;
    }
    return count;
}

static void work(Pool *pool, int number) {
    const int threads = pool->threads;
    wide first = 0;
    for (int time = 0; time < pool->times; ++time)
        for (const Phase *phase = pool->phases; phase < pool->phases + pool->phase_count; ++phase) {
            const wide end = first + phase->pieces;
            for (int turn = 0; turn < threads && LOAD(&pool->done) < end; ++turn) {
                const int count = run_share(pool, (number + turn) % threads, phase, first);
                if (count && ADD(&pool->done, count) + count == end && LOAD(&pool->sleepers))
                    for (int other = 0; other < threads; ++other) wake(pool, pool->workers + other);
            }
            wait_for(pool, pool->workers + number, &pool->done, end, __LONG_LONG_MAX__);
            first = end;
        }
}

EXPORT int pool_bytes(int threads) {
    return _Alignof(Pool) + sizeof(Pool) + threads * sizeof(Worker);
}

// `memory` is pool_bytes of zeros.
EXPORT Pool *make_pool(char *memory, int threads, void *(*make_lock)(void),
                       int (*acquire)(void *, int), void (*release)(void *)) {
    Pool *pool = __builtin_align_up((void *)memory, _Alignof(Pool));
    pool->acquire = acquire;
    pool->release = release;
    for (Worker *worker = pool->workers; worker < pool->workers + threads; ++worker) {
        worker->state = IDLE;
        worker->alarm = make_lock();
        acquire(worker->alarm, 1);
    }
    return pool;
}

// A helper's whole life.
EXPORT void serve(Pool *pool, int number) {
    Worker *self = pool->workers + number;
    prepare_thread();
    while (true) {
        wait_for(pool, self, &self->state, INVITED, INVITED);
        if (!replace(&self->state, INVITED, WORKING)) continue;
        work(pool, number);
        STORE(&self->state, IDLE);
        wake(pool, pool->workers);
    }
}

// The caller is worker 0. When this returns, no helper is reading `phases` any more.
EXPORT void run(Pool *pool, int threads, const Phase *phases, int phase_count, int times) {
    const wide mode = prepare_thread();
    Worker *const workers = pool->workers;
    pool->phases = phases;
    pool->phase_count = phase_count;
    pool->times = times;
    pool->threads = threads;
    pool->done = 0;
    for (int number = 0; number < threads; ++number) workers[number].next_piece = 0;
    for (Worker *helper = workers + 1; helper < workers + threads; ++helper) {
        STORE(&helper->state, INVITED);
        wake(pool, helper);
    }
    work(pool, 0);
    for (Worker *helper = workers + 1; helper < workers + threads; ++helper)
        if (!replace(&helper->state, INVITED, IDLE))
            wait_for(pool, workers, &helper->state, IDLE, IDLE);
    set_float_mode(mode);
}

EXPORT void run_alone(const Phase *phases, int phase_count, int times) {
    const wide mode = prepare_thread();
    for (int time = 0; time < times; ++time)
        for (const Phase *phase = phases; phase < phases + phase_count; ++phase)
            for (int piece = 0; piece < phase->pieces; ++piece)
                phase->kernel(piece, phase->pieces, phase->arguments);
    set_float_mode(mode);
}
