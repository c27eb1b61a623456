// The cube's product, and its way out to GM.
#include "memory.h"

namespace ascend_model {
namespace {

constexpr uint64_t SIDE = 16;  // Rows in a fractal, and columns in a fractal of L0C.

// L0C is Nz: strips of 16 columns, each `height` rows tall.
uint64_t place_in_c(uint64_t row, uint64_t column, uint64_t height) {
    return ((column / SIDE * height + row) * SIDE + column % SIDE) * sizeof(float);
}

// A fractal of A holds 32 bytes of 16 rows, and one of B 32 bytes of 16 columns.
enum class Order {
    DepthFirst,  // A as Zz.
    LinesFirst,  // A as Nz, and B as Zn.
    PlainRow,
};

// Returns the lines (A's rows or B's columns) one after another.
std::vector<float> unpack(const Operand& in, Type type, uint64_t lines, uint64_t depth,
                          Order order) {
    uint64_t width = size_of(type), length = depth * width;
    uint64_t across = divide_up(lines, SIDE), along = divide_up(length, BLOCK);
    const uint8_t* data = in.touch(0, order == Order::PlainRow ? length : across * along * FRACTAL);
    std::vector<float> values(lines * depth);
    float* next = values.data();
    for (uint64_t line = 0; line < lines; ++line) {
        for (uint64_t piece = 0; piece < along; ++piece) {
            uint64_t fractal = order == Order::DepthFirst ? line / SIDE * along + piece
                                                          : piece * across + line / SIDE;
            uint64_t at = fractal * FRACTAL + line % SIDE * BLOCK;
            if (order == Order::PlainRow) at = piece * BLOCK;
            uint64_t bytes = least(BLOCK, length - piece * BLOCK);
            in.check_written(at, bytes);
            for (uint64_t i = 0; i < bytes; i += width) *next++ = load_float(data + at + i, type);
        }
    }
    return values;
}

// The one loop that dominates a large launch; its bounds are those of the two vectors.
__attribute__((no_sanitize("address", "undefined"), noinline))
float add_products(float sum, const float* a, const float* b, uint64_t depth) {
    for (uint64_t i = 0; i < depth; ++i) sum += a[i] * b[i];
    return sum;
}

}  // namespace

void mmad(Site site, const Local& c, const Local& a, const Local& b, const Local* bias,
          const Product& p) {
    issue(site, "Mmad", PIPE_M);
    check_type(a.type, FLOATS, 0);
    if (b.type != a.type) reject("fm and filter differ in type");
    check_type(c.type, types(Type::Float), 0);
    if (bias) check_type(bias->type, types(Type::Float), 0);
    check_range("m", p.m, 0, 4095);
    check_range("n", p.n, 0, 4095);
    check_range("k", p.k, 0, 4095);
    check_range("unitFlag", p.unit_flag, 0, 0);
    if (bias && p.from_zero) reject("cmatrixInitVal must be false when there is a bias");
    if (!bias && p.from_bias) reject("cmatrixSource without a bias is not modelled");
    if (!p.m || !p.n || !p.k) return;
    uint64_t m = p.m, n = p.n, k = p.k, height = round_up(m, SIDE);
    launch.counts.cube_multiplies += m * n * k;

    Order order = p.plain_row ? Order::PlainRow : on_950() ? Order::LinesFirst : Order::DepthFirst;
    auto rows = unpack({"fm", a, Memory::L0A, FRACTAL}, a.type, m, k, order);
    auto columns = unpack({"filter", b, Memory::L0B, FRACTAL}, b.type, n, k, Order::LinesFirst);
    const uint8_t* offsets = nullptr;
    if (bias) offsets = Operand("bias", *bias, Memory::BiasTable, 64).read(0, n * sizeof(float));

    Operand out("dst", c, Memory::L0C, 1024);
    uint64_t extent = height * round_up(n, SIDE) * sizeof(float);
    auto each_piece = [&](void (Operand::*act)(uint64_t, uint64_t) const) {
        for (uint64_t column = 0; column < n; column += SIDE) {
            uint64_t bytes = least(SIDE, n - column) * sizeof(float);
            for (uint64_t row = 0; row < m; ++row) {
                (out.*act)(place_in_c(row, column, height), bytes);
            }
        }
    };
    bool accumulates = !bias && !p.from_zero;
    if (accumulates) {
        out.touch(0, extent);
        each_piece(&Operand::check_written);
    }
    uint8_t* data = out.clobber(0, extent);
    each_piece(&Operand::mark_written);
    for (uint64_t row = 0; row < m; ++row) {
        for (uint64_t column = 0; column < n; ++column) {
            uint8_t* cell = data + place_in_c(row, column, height);
            float start = accumulates ? load<float>(cell) : 0;
            if (bias) start = load<float>(offsets + column * sizeof(float));
            store(cell, add_products(start, &rows[row * k], &columns[column * k], k));
        }
    }
    // The hardware orders the next product after a large one.
    if ((m / SIDE) * (n / SIDE) >= 10) hold_back(PIPE_M, everything_before(PIPE_M));
}

void fixpipe(Site site, const Global& dst, const Local& src, const AscendC::FixpipeParamsV220& p) {
    issue(site, "Fixpipe", PIPE_FIX);
    check_type(src.type, types(Type::Float), 0);
    Type type = p.quantPre == NoQuant ? Type::Float
                : p.quantPre == F322F16 ? Type::Half
                                        : Type::BFloat;
    if (dst.type != type) reject("quantPre gives %s, not %s", name_of(type), name_of(dst.type));
    check_range("nSize", p.nSize, 0, 4095);
    check_range("mSize", p.mSize, 0, 8192);
    check_range("dstStride", p.dstStride, 1, UINT32_MAX);
    check_range("ndNum", p.ndNum, 1, 1);
    check_range("unitFlag", p.unitFlag, 0, 0);
    if (p.nSize % SIDE) reject("nSize is %d, no multiple of 16", p.nSize);
    if (p.srcStride != round_up(p.mSize, SIDE)) reject("srcStride is not mSize rounded up to 16");
    if (!p.nSize || !p.mSize) return;
    ++launch.counts.copies;

    Operand in("src", src, Memory::L0C, 64);
    for (uint64_t column = 0; column < p.nSize; column += SIDE) {
        in.read(place_in_c(0, column, p.srcStride), p.mSize * SIDE * sizeof(float));
    }
    const uint8_t* data = in.buffer.bytes.data + in.start;
    uint64_t width = size_of(type);
    for (uint64_t row = 0; row < p.mSize; ++row) {
        uint8_t* to = write_global(dst, row * p.dstStride * width, p.nSize * width);
        for (uint64_t column = 0; column < p.nSize; ++column, to += width) {
            float value = load<float>(data + place_in_c(row, column, p.srcStride));
            if (p.reluEn && value < 0) value = 0;
            type == Type::Float
                ? store(to, value)
                : convert(to, type, &value, Type::Float, AscendC::RoundMode::CAST_RINT);
        }
    }
}

}  // namespace ascend_model
