// The end of a restart's epoch, for a member in each lane; accel/optim/restarts.py explains it.
{% include "rprop.h" %}

enum { STATE, EPOCH, BEST, MARK, SINCE, LAST, DECAY, FOLD, SCALE, STATUS_FIELDS };
#define RUNNING 1.0f
#define FINISHED 2.0f
#define FAILED 3.0f
#define JUDGE(now, error, better, undoing) \
    judge(now, error, &better, &undoing, undoes, most_epochs, patience, tolerance, target)

// Sets `better` to 1 where these are the best weights yet, and `undoing` for rprop_move.
FUNCTION void judge(vec now[STATUS_FIELDS], vec error, vec *better, vec *undoing, int undoes,
                    float most_epochs, float patience, float tolerance, float target) {
    const vec yes = splat(1.0f), no = splat(0.0f), running = now[STATE] == RUNNING ? yes : no;
    const vec needed = now[MARK] - tolerance * fabs(now[MARK]);
    *better = error < now[BEST] ? running : no;
    *undoing = undoes == 1 ? (error > now[LAST] ? yes : no) : splat(undoes ? 1.0f : 0.0f);
    now[EPOCH] += running;
    now[BEST] = *better != 0.0f ? error : now[BEST];
    now[MARK] = error < needed ? error : now[MARK];
    now[SINCE] = error < needed ? no : now[SINCE] + 1.0f;
    now[LAST] = error;
    const vec state =
        error <= target || now[EPOCH] >= most_epochs || now[SINCE] >= patience
            ? splat(FINISHED) : yes;
    now[STATE] = running == 0.0f ? now[STATE] : fabs(error) < 3e38f ? state : splat(FAILED);
}
