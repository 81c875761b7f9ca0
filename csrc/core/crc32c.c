/* CRC32C, by the processor's own instruction where it has one. */
#include "lmstore.h"
#include "wire.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <nmmintrin.h>
#define STEP_WORD _mm_crc32_u64
#define STEP_BYTE _mm_crc32_u8
#ifdef _MSC_VER
#include <intrin.h>
#define WITH_INSTRUCTION
static bool has_instruction(void) {
    int registers[4];
    __cpuid(registers, 1);
    return registers[2] >> 20 & 1;
}
#else
/* Newer versions of clang let the instruction be switched off apart from SSE 4.2. */
#if defined(__clang__) && __clang_major__ >= 15
#define WITH_INSTRUCTION __attribute__((target("sse4.2,crc32")))
#else
#define WITH_INSTRUCTION __attribute__((target("sse4.2")))
#endif
static bool has_instruction(void) { return __builtin_cpu_supports("sse4.2"); }
#endif

#elif defined(__AARCH64EL__) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define WITH_INSTRUCTION __attribute__((target("crc")))
#define STEP_WORD __builtin_arm_crc32cd
#define STEP_BYTE __builtin_arm_crc32cb
#else
#define WITH_INSTRUCTION __attribute__((target("+crc")))
#define STEP_WORD __builtin_aarch64_crc32cx
#define STEP_BYTE __builtin_aarch64_crc32cb
#endif
#ifdef __APPLE__
static bool has_instruction(void) { return true; }
#else
#include <sys/auxv.h>
static bool has_instruction(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif
#endif

static const uint32_t POLYNOMIAL = 0x82f63b78; /* Castagnoli, reflected. */
static uint32_t table[256];
static uint32_t (*chosen)(uint32_t, const uint8_t *, size_t) = lms_crc32c_portable;

uint32_t lms_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    for (size_t i = 0; i < size; i++)
        crc = table[(crc ^ data[i]) & 0xff] ^ crc >> 8;
    return ~crc;
}

#ifdef WITH_INSTRUCTION
/* The instruction can start every cycle but takes up to three, so three lanes run side by side. */
enum { LANE = 512 };
static uint32_t past_lane_table[4][256];

/* What a checksum becomes after a lane of zeros. A CRC is linear, so this joins the lanes. */
static uint32_t past_lane(uint32_t crc) {
    return past_lane_table[0][crc & 0xff] ^ past_lane_table[1][crc >> 8 & 0xff] ^
           past_lane_table[2][crc >> 16 & 0xff] ^ past_lane_table[3][crc >> 24];
}

WITH_INSTRUCTION static void fill_past_lane_table(void) {
    for (unsigned bit = 0; bit < 32; bit++) {
        uint32_t *row = past_lane_table[bit / 8], crc = (uint32_t)1 << bit;
        for (int at = 0; at < LANE; at += 8)
            crc = (uint32_t)STEP_WORD(crc, 0);
        for (unsigned top = 1u << bit % 8, rest = 0; rest < top; rest++)
            row[top | rest] = crc ^ row[rest];
    }
}

WITH_INSTRUCTION static uint32_t crc32c_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    for (; size >= 3 * LANE; data += 3 * LANE, size -= 3 * LANE) {
        uint64_t first = crc, second = 0, third = 0;
        for (const uint8_t *at = data; at < data + LANE; at += 8) {
            first = STEP_WORD(first, load_word(at));
            second = STEP_WORD(second, load_word(at + LANE));
            third = STEP_WORD(third, load_word(at + 2 * LANE));
        }
        crc = past_lane(past_lane((uint32_t)first) ^ (uint32_t)second) ^ (uint32_t)third;
    }
    for (; size >= 8; data += 8, size -= 8)
        crc = (uint32_t)STEP_WORD(crc, load_word(data));
    for (; size; data++, size--)
        crc = STEP_BYTE(crc, *data);
    return ~crc;
}
#endif

void lms_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
        table[byte] = crc;
    }
#ifdef WITH_INSTRUCTION
    if (has_instruction()) {
        fill_past_lane_table();
        chosen = crc32c_hardware;
    }
#endif
}

uint32_t lms_crc32c(uint32_t crc, const uint8_t *data, size_t size) {
    return chosen(crc, data, size);
}

int lms_crc32c_is_hardware(void) { return chosen != lms_crc32c_portable; }
