// Single instructions, against results that follow from the PTX manual, and the counts of what ran.
#include <cinttypes>

#include "launching.h"

namespace {

// `body` finds the three parameters in a, b and c, and in a32, b32 and c32. Its result is d, or else d32.
CUfunction kernel_around(const std::string &body) {
    return kernel("test", load_text(R"(
        .version 8.0
        .target sm_70
        .address_size 64
        .visible .entry test(.param .u64 out, .param .u64 first, .param .u64 second, .param .u64 third) {
            .reg .b64 address, a, b, c, d;
            .reg .b32 a32, b32, c32, d32;
            .reg .pred p;
            ld.param.u64 a, [first]; ld.param.u64 b, [second]; ld.param.u64 c, [third];
            cvt.u32.u64 a32, a; cvt.u32.u64 b32, b; cvt.u32.u64 c32, c;
            ld.param.u64 address, [out];
            )" + body + (body.find("d32") == body.npos ? "\n" : "\n cvt.u64.u32 d, d32;") + R"(
            st.global.u64 [address], d;
            ret;
        })"));
}

// Those that `kernel_around` adds to a body whose result is d.
constexpr unsigned instructions_around = 9;

struct Case {
    const char *body;
    uint64_t expected, a = 0, b = 0, c = 0;
};

constexpr uint64_t minus(uint64_t value) { return -value; }

const Case cases[] = {
    {"add.s32 d32, a32, -1;", 0xFFFFFFFF, 0},
    {"add.s32 a32, a32, 1; setp.eq.s32 p, a32, 0; selp.u32 d32, 1, 2, p;", 1, 0xFFFFFFFF},
    {"mul.hi.u64 d, a, b;", 0xFFFFFFFFFFFFFFFD, minus(1), minus(2)},
    {"mul.hi.s64 d, a, b;", minus(2), minus(1ull << 62), 8},
    {"mul.hi.s32 d32, a32, b32;", 0xFFFFFFFF, 0xFFFFFFFF, 5},
    {"mul.wide.s32 d, a32, b32;", minus(6), 0xFFFFFFFE, 3},
    {"mad.wide.u32 d, a32, b32, c;", 0x2FFFFFFFB, 0xFFFFFFFE, 3, 1},
    {"div.s64 d, a, b;", minus(3), minus(7), 2},
    {"rem.s64 d, a, b;", minus(1), minus(7), 2},
    {"div.s64 d, a, b;", 1ull << 63, 1ull << 63, minus(1)},
    {"rem.u64 d, a, b;", 5, minus(1), 10},
    {"min.s32 d32, a32, b32;", 0xFFFFFFFF, 0xFFFFFFFF, 1},
    {"min.u32 d32, a32, b32;", 1, 0xFFFFFFFF, 1},
    {"abs.s32 d32, a32;", 5, 0xFFFFFFFB},
    {"shl.b32 d32, a32, b32;", 0, 1, 32},
    {"shl.b64 d, a, b32;", 0, 1, 64},
    {"shr.s32 d32, a32, b32;", 0xFFFFFFFF, 0x80000000, 40},
    {"shr.u64 d, a, b32;", 0, minus(1), 64},
    {"shf.l.wrap.b32 d32, a32, b32, c32;", 0xBCDEF011, 0x12345678, 0xABCDEF01, 36},
    {"shf.r.clamp.b32 d32, a32, b32, c32;", 0xABCDEF01, 0x12345678, 0xABCDEF01, 36},
    {"bfe.u32 d32, a32, b32, c32;", 0x56, 0x12345678, 8, 8},
    {"bfe.s32 d32, a32, b32, c32;", 0xFFFFFFF8, 0x12345678, 0, 4},
    {"bfe.s32 d32, a32, b32, c32;", 0xFFFFFFF9, 0x92345678, 28, 8},
    {"bfe.u64 d, a, b32, c32;", 0, minus(1), 3, 0},
    {"bfi.b32 d32, a32, b32, 8, c32;", 0x12345F78, 0xFF, 0x12345678, 4},
    {"prmt.b32 d32, a32, b32, c32;", 0xFF881155, 0x44332211, 0x88776655, 0xF704},
    {"lop3.b32 d32, a32, b32, c32, 0x1A;", 0x1A, 0xF0, 0xCC, 0xAA},
    {"{ .reg .b16 h; cvt.u16.u32 h, a32; cvt.f32.f16 d32, h; }", 0xC0002000, 0xC001},
    {"{ .reg .b16 h; cvt.rn.f16.f32 h, a32; cvt.u32.u16 d32, h; }", 0x3C02, 0x3F803000},
    {"popc.b64 d32, a;", 33, 0xFFFFFFFF00000001},
    {"clz.b32 d32, a32;", 32, 1ull << 32},
    {"brev.b32 d32, a32;", 0x60000000, 6},
    {"bfind.u32 d32, a32;", 0xFFFFFFFF, 0},
    {"bfind.shiftamt.u32 d32, a32;", 29, 5},
    {"cvt.s64.s32 d, a32;", minus(2), 0xFFFFFFFE},
    {"cvt.s32.s8 d32, a32;", 0xFFFFFF80, 0x180},
    {"cvt.u8.u32 d32, a32;", 0x80, 0x180},
    {"mov.b64 d, {a32, b32};", 0x200000001, 1, 2},
    {"mov.b64 {_, d32}, a;", 2, 0x200000001},
    {"{ .local .b8 byte[1]; st.local.u8 [byte], a32; ld.local.s8 d, [byte]; }", minus(1), 0xFF},
    {"cvt.rzi.s32.f32 d32, 0fC0200000;", 0xFFFFFFFE},   // -2.5
    {"cvt.rmi.s32.f32 d32, 0fC0200000;", 0xFFFFFFFD},
    {"cvt.rzi.u32.f32 d32, 0fC0200000;", 0},
    {"cvt.rzi.s32.f32 d32, 0f5F000000;", 0x7FFFFFFF},   // 2 to the 63
    {"cvt.rn.f32.u32 d32, a32;", 0x4F800000, 0xFFFFFFFF},
    {"cvt.rz.f32.u32 d32, a32;", 0x4F7FFFFF, 0xFFFFFFFF},
    {"add.rp.f32 d32, 0f3F800000, 0f30000000;", 0x3F800001},
    {"fma.rn.f32 d32, a32, a32, 0fBF801000;", 0x33800000, 0x3F800800},  // Rounding the product would give 0.
    {"setp.ne.f32 p, a32, a32; selp.u32 d32, 1, 2, p;", 2, 0x7FC00000},
    {"setp.neu.f32 p, a32, a32; selp.u32 d32, 1, 2, p;", 1, 0x7FC00000},
    {"max.f32 d32, a32, b32;", 0x3F800000, 0x7FC00000, 0x3F800000},
    {"st.u32 [address], a32; atom.inc.u32 a32, [address], b32; ld.u32 d32, [address];", 0, 4, 4},
    {"st.u32 [address], a32; red.release.sys.min.s32 [address], -3; ld.u32 d32, [address];", 0xFFFFFFFD, 4},
    {"mov.u64 d, 1; t: .branchtargets x, y; brx.idx a32, t; x: mov.u64 d, 2; y:", 1, 1},
    {"mov.u64 d, 1; t: .branchtargets x, y; brx.idx a32, t; x: mov.u64 d, 2; y:", 2, 0},
    {"mov.u64 d, 0; { bra x; add.u64 d, d, 1; x: } { .reg .b64 a; mov.u64 a, 9; x: } add.u64 d, d, a;", 4, 4},
    {"mov.u64 a, %globaltimer; again: mov.u64 b, %globaltimer; sub.u64 b, b, a; setp.gt.u64 p, b, 1000000;"
     "@!p bra again; mov.u64 d, 1;", 1},
};

}  // namespace

TEST(each_instruction_gives_the_manuals_result) {
    start();
    CUdeviceptr result = zeroed_word();
    for (const Case &test : cases) {
        run(kernel_around(test.body), 1, 1, result, test.a, test.b, test.c);
        uint64_t got;
        OK(cuMemcpyDtoH_v2(&got, result, sizeof got));
        if (got != test.expected) fprintf(stderr, "%s gives %#" PRIx64 "\n", test.body, got);
        CHECK(got == test.expected);
    }
}

TEST_ABORTS(an_unknown_instruction_is_named, "this instruction is not simulated: dp4a.u32.u32") {
    start();
    kernel_around("dp4a.u32.u32 d32, a32, b32, c32;");
}

TEST_ABORTS(an_unknown_modifier_is_named, "this instruction is not simulated: add.sat.s32") {
    start();
    kernel_around("add.sat.s32 d32, a32, b32;");
}

TEST(instructions_system_fences_and_host_accesses_are_counted_for_each_thread) {
    start();
    CUfunction function = kernel_around(R"(
        fence.sc.sys; membar.sys; st.release.sys.u32 [a], 1; atom.acq_rel.sys.add.u64 d, [address], 1;
        membar.gl; st.release.gpu.u32 [address], 1; ld.acquire.sys.v2.u32 {a32, b32}, [a];
        setp.eq.u32 p, %laneid, 0; @p bra end; mov.u64 d, 0; end:)");
    run(function, 2, 5, zeroed_word(), pinned<uint64_t>(), uint64_t(0), uint64_t(0));
    CHECK(count("instructions") == 10 * (instructions_around + 10) - 2);
    CHECK(count("system_fences") == 10 * 4 && count("host_accesses") == 10 * 2);
}
