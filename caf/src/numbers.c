// Fortran's assignment between numbers of different types and kinds, some of which Rust does not have.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined __x86_64__
#define QUAD __float128
#else
#define QUAD long double
#endif

// As in element.rs.
enum { integer = 1, logical, real, complex };

#define INTEGERS(EACH) EACH(1, int8_t) EACH(2, int16_t) EACH(4, int32_t) EACH(8, int64_t) EACH(16, __int128)
#define REALS(EACH) EACH(4, float) EACH(8, double) EACH(10, long double) EACH(16, QUAD)

#define LOAD_INTEGER(kind, T) \
    case kind: { T it; memcpy(&it, from, sizeof it); whole = it; parts[0] = it; break; }
#define LOAD_REAL(kind, T) \
    case kind: { T it[2] = {0}; memcpy(it, from, from_parts * sizeof *it); parts[0] = it[0]; parts[1] = it[1]; break; }
#define STORE_INTEGER(kind, T) \
    case kind: { const T it = (T)whole; memcpy(to, &it, sizeof it); return true; }
#define STORE_REAL(kind, T) \
    case kind: { const T it[2] = {(T)parts[0], (T)parts[1]}; memcpy(to, it, to_parts * sizeof *it); return true; }

// Says whether both types and kinds exist.
bool persica_caf_convert(void *to, int to_type, int to_kind, const void *from, int from_type, int from_kind) {
    const size_t from_parts = from_type == complex ? 2 : 1, to_parts = to_type == complex ? 2 : 1;
    __int128 whole = 0;
    QUAD parts[2] = {0};
    if (from_type <= logical) {
        switch (from_kind) { INTEGERS(LOAD_INTEGER) default: return false; }
    } else {
        switch (from_kind) { REALS(LOAD_REAL) default: return false; }
        if (to_type <= logical) whole = (__int128)parts[0];
    }
    if (to_type == logical) whole = whole != 0;
    if (to_type <= logical) {
        switch (to_kind) { INTEGERS(STORE_INTEGER) }
    } else {
        switch (to_kind) { REALS(STORE_REAL) }
    }
    return false;
}
