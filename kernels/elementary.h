// The elementary functions that OpenCL and CUDA have built in, for plain C on vectors. Each is
// right to a few units in the last place, and gives what C's does for zeros, infinities and NaN.

typedef double double_vec __attribute__((ext_vector_type(LANES)));
typedef wide wide_vec __attribute__((ext_vector_type(LANES)));
#define to_doubles(x) __builtin_convertvector(x, double_vec)
#define NOT_A_NUMBER FLOAT_OF_BITS(0x7fc00000u)
// Adding this to a double rounds it to a whole number, which is left in the low bits.
#define ROUNDER 6755399441055744.0

// A positive x is 2^exponent times the result, which lies between sqrt(1/2) and sqrt(2).
FUNCTION vec mantissa(vec x, vec *exponent) {
    const uvec shifted = bits_of_floats(x) + (0x3f800000u - 0x3f3504f3u);
    *exponent = to_floats(shifted >> 23) - 127.0f;
    return floats_of_bits((shifted & 0x007fffffu) + 0x3f3504f3u);
}

// ln(m) = 2 artanh((m - 1) / (m + 1)).
FUNCTION vec log(vec x) {
    vec exponent;
    const vec m = mantissa(x, &exponent), s = (m - 1.0f) / (m + 1.0f), square = s * s;
    vec series = splat(2.0f / 9);
    UNROLL for (int n = 7; n > 0; n -= 2) series = series * square + 2.0f / n;
    const vec finite = exponent * 0.693147181f + s * series;
    return x == 0.0f ? splat(-ENDLESS) : x < 0.0f ? splat(NOT_A_NUMBER) : x < ENDLESS ? finite : x;
}

// In double precision, since Adam takes 0.999^step from 1.
static vec vector_pow(vec x, vec y) {
    vec exponent;
    const vec size = fabs(x);
    const double_vec m = to_doubles(mantissa(size, &exponent)), s = (m - 1.0) / (m + 1.0);
    double_vec series = 0.0;
    UNROLL for (int n = 13; n > 0; n -= 2) series = series * (s * s) + 2.0 / n;
    exponent = size == 0.0f ? splat(-ENDLESS) : size == ENDLESS ? size : exponent;
    double_vec power = to_doubles(y) * (to_doubles(exponent) + s * series * 1.4426950408889634);
    power = power < -300.0 ? -300.0 : power > 300.0 ? 300.0 : power;
    const double_vec shifted = power + (ROUNDER + 1023.0);
    const double_vec rest = (power - (shifted - (ROUNDER + 1023.0))) * 0.6931471805599453;
    series = 1.0;
    UNROLL for (int n = 9; n > 0; --n) series = series * rest * (1.0 / n) + 1.0;
    const wide_vec whole_power = __builtin_bit_cast(wide_vec, shifted) << 52;
    vec result = to_floats(series * __builtin_bit_cast(double_vec, whole_power));
    // A negative number has only whole powers, and the odd ones are negative.
    const vec whole = to_floats(to_doubles(y) + ROUNDER - ROUNDER);
    const vec even = to_floats(to_doubles(y * 0.5f) + ROUNDER - ROUNDER) * 2.0f;
    const vec fractional = size == ENDLESS ? result : splat(NOT_A_NUMBER);
    const vec signed_result = whole != y ? fractional : even != y ? -result : result;
    result = x < 0.0f && fabs(y) < 16777216.0f ? signed_result : result;
    return y == 0.0f || x == 1.0f ? splat(1.0f) : x != x ? x : result;
}

#define fn_pow vector_pow
#define pow(x, y) first_lane(vector_pow(splat(x), splat(y)))

// sin(x + quarters * pi / 2). Whole half turns are taken off in double precision.
FUNCTION vec turned_sin(vec x, double quarters) {
    const double_vec shifted = to_doubles(x) * 0.3183098861837907 + quarters / 2 + ROUNDER;
    const vec r = to_floats(to_doubles(x) - (shifted - ROUNDER - quarters / 2) * 3.141592653589793);
    const uvec odd = __builtin_convertvector(__builtin_bit_cast(wide_vec, shifted), uvec) << 31;
    vec series = splat(1.0f);
    UNROLL for (int n = 12; n > 0; n -= 2) series = series * (r * r * (-1.0f / (n * n + n))) + 1.0f;
    // Past 2^50 no digit of the angle is left, but the result must still be a sine.
    return fabs(x) < 1e15f ? floats_of_bits(bits_of_floats(r * series) ^ odd) : x - x;
}

FUNCTION vec sin(vec x) { return turned_sin(x, 0.0); }
FUNCTION vec cos(vec x) { return turned_sin(x, 1.0); }

// atan(x) = pi / 4 + atan((x - 1) / (x + 1)) = pi / 2 + atan(-1 / x) keeps the series short.
FUNCTION vec atan(vec x) {
    const vec size = fabs(x), one = splat(1.0f);
    const vec start = size > 2.41421356f ? splat(1.57079633f)
                      : size > 0.41421356f ? splat(0.785398163f) : splat(0.0f);
    const vec t = size > 2.41421356f ? -one / size
                  : size > 0.41421356f ? (size - one) / (size + one) : size;
    vec series = splat(0.0f);
    UNROLL for (int n = 17; n > 0; n -= 2) series = series * -(t * t) + 1.0f / n;
    return __builtin_elementwise_copysign(start + t * series, x);
}
