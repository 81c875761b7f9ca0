/* Decodes plain values, which are most of what a resume reads, in about half of msgpack's time.
 *
 * The gain is in short strings: keys and roles recur in every message, and are made only once.
 * msgspec does the same, but importing it takes far longer than it would save on one resume.
 */
#include "module.h"

enum { MAX_DEPTH = 128, MAX_SHARED_SIZE = 24, SHARED_STRINGS = 128 };

/* `in.failed` means that the value is not plain, or is malformed. msgpack then deals with it. */
typedef struct {
    Reader in;
    struct {
        Span bytes;
        PyObject *text;
    } shared[SHARED_STRINGS];
} Decoder;

static PyObject *decode_value(Decoder *decoder, int depth);

static PyObject *give_up(Decoder *decoder) {
    decoder->in.failed = true;
    return NULL;
}

static PyObject *new_text(Span bytes) {
    return PyUnicode_DecodeUTF8((const char *)bytes.data, (Py_ssize_t)bytes.size, NULL);
}

static PyObject *decode_text(Decoder *decoder, uint64_t size) {
    Span bytes = read_span(&decoder->in, size);
    if (!bytes.size || bytes.size > MAX_SHARED_SIZE)
        return new_text(bytes);
    const uint8_t *at = bytes.data;
    size_t slot = (size + 5u * at[0] + 11u * at[size / 2] + 23u * at[size - 1]) % SHARED_STRINGS;
    Span known = decoder->shared[slot].bytes;
    PyObject **text = &decoder->shared[slot].text;
    if (!*text || known.size != size || memcmp(known.data, bytes.data, bytes.size)) {
        Py_XDECREF(*text);
        *text = new_text(bytes);
        decoder->shared[slot].bytes = bytes;
    }
    return Py_XNewRef(*text);
}

static PyObject *decode_list(Decoder *decoder, uint64_t length, int depth) {
    PyObject *list = length > decoder->in.left ? give_up(decoder) : PyList_New((Py_ssize_t)length);
    for (Py_ssize_t at = 0; list && at < (Py_ssize_t)length; at++) {
        PyObject *item = decode_value(decoder, depth + 1);
        if (!item || PyList_SetItem(list, at, item))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *decode_dict(Decoder *decoder, uint64_t length, int depth) {
    PyObject *dict = PyDict_New();
    while (dict && length--) {
        PyObject *key = decode_value(decoder, MAX_DEPTH); /* A key is never a container. */
        PyObject *member = key ? decode_value(decoder, depth + 1) : NULL;
        if (!member || PyDict_SetItem(dict, key, member))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(member);
    }
    return dict;
}

static PyObject *decode_value(Decoder *decoder, int depth) {
    Reader *in = &decoder->in;
    uint8_t tag = read_byte(in);
    if (in->failed)
        return NULL;
    if (tag >= 0xa0 && tag <= 0xbf)
        return decode_text(decoder, tag & 0x1fu);
    if (tag < 0x80 || tag >= 0xe0)
        return PyLong_FromLong((int8_t)tag);
    if (tag < 0xa0 || tag >= ARRAY16) {
        uint64_t length = tag < 0xa0 ? tag & 0x0fu : read_big_endian(in, 2u << (tag & 1));
        bool is_list = tag < 0xa0 ? tag >= FIXARRAY : tag <= ARRAY32;
        return depth == MAX_DEPTH ? give_up(decoder)
                                  : (is_list ? decode_list : decode_dict)(decoder, length, depth);
    }
    switch (tag) {
    case NIL:
        Py_RETURN_NONE;
    case FALSE_TAG: case TRUE_TAG:
        return PyBool_FromLong(tag == TRUE_TAG);
    case 0xc4: case 0xc5: case 0xc6: { /* bin */
        Span bytes = read_span(in, read_big_endian(in, 1u << (tag - BIN8)));
        return PyBytes_FromStringAndSize((const char *)bytes.data, (Py_ssize_t)bytes.size);
    }
    case 0xcb: { /* float 64 */
        union { uint64_t bits; double number; } both = {read_big_endian(in, 8)};
        return PyFloat_FromDouble(both.number);
    }
    case 0xcc: case 0xcd: case 0xce: case 0xcf: /* uint */
        return PyLong_FromUnsignedLongLong(read_big_endian(in, 1u << (tag & 3)));
    case 0xd0: case 0xd1: case 0xd2: case 0xd3: { /* int */
        unsigned width = 1u << (tag & 3);
        uint64_t sign = 1ull << (8 * width - 1);
        return PyLong_FromLongLong((long long)((read_big_endian(in, width) ^ sign) - sign));
    }
    case 0xd9: case 0xda: case 0xdb: /* str */
        return decode_text(decoder, read_big_endian(in, 1u << (tag - 0xd9)));
    }
    return give_up(decoder);
}

static PyObject *unpack_plain(PyObject *module, PyObject *buffer) {
    (void)module;
    const uint8_t *packed;
    Py_ssize_t size;
    if (!PyArg_Parse(buffer, "y#", &packed, &size))
        return NULL;
    Decoder decoder = {.in = {packed, (size_t)size, false}};
    int was_collecting = PyGC_Disable(); /* None of the new containers is garbage. */
    PyObject *value = decode_value(&decoder, 0);
    if (was_collecting)
        PyGC_Enable();
    for (int slot = 0; slot < SHARED_STRINGS; slot++)
        Py_XDECREF(decoder.shared[slot].text);
    if (value && !decoder.in.failed && !decoder.in.left)
        return value;
    Py_XDECREF(value);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return NULL;
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}

PyMethodDef lms_unpack_functions[] = {{"unpack_plain", unpack_plain, METH_O, NULL},
                                      {NULL, NULL, 0, NULL}};
