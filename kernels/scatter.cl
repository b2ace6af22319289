// A team writes a run of features of one block of the batch, from rows stored as their nonzeros
// (CSR, with sorted columns). `numbers` has each lane's row, counted from 1; 0 for none.

KERNEL void scatter(int items, int parts, int features, ARRAY(const int, starts),
                    ARRAY(const int, columns), IN(values), IN(numbers), OUT(output)) {
    FOR_ITEMS(item) {
        const int block = item / parts, part = item % parts;
        const int first = (wide)features * part / parts, end = (wide)features * (part + 1) / parts;
        GLOBAL float *to = AT(output, 0) + OFFSET(block, features, 0);
        for (int feature = first; feature < end; ++feature)
            store(to + (wide)feature * LANES, splat(0.0f));
        FOR_LANES(lane) {
            const int number = AT(numbers, 0)[block * LANES + lane];
            if (!number) continue;
            for (int at = AT(starts, 0)[number - 1]; at < AT(starts, 0)[number]; ++at) {
                const int feature = AT(columns, 0)[at];
                if (feature >= end) break;
                if (feature >= first) to[(wide)feature * LANES + lane] = AT(values, 0)[at];
            }
        }
    }
}
