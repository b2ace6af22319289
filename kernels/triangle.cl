// A team copies one line of a square matrix, less the columns of later modules than its own.

KERNEL void triangle(int items, int units, int modules, IN(source), OUT(target)) {
    FOR_ITEMS(item) {
        const int member = item / units, line = item % units;
        const uint kept = CEIL_DIV((line * modules / units + 1) * units, modules);
        for (int at = 0; at < units; at += LANES) {
            const vec value = load_first(AT(source, member) + line * units + at, units - at);
            store_first(AT(target, member) + line * units + at,
                        LANE_NUMBERS + (uint)at < kept ? value : splat(0.0f), units - at);
        }
    }
}
