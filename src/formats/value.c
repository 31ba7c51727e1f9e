/* Metadata values: their encodings, and arrays of them. */

/* 0 for strings, arrays and unknown types. */
static size_t infer__value_size(uint32_t type) {
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return type < sizeof sizes ? sizes[type] : 0;
}

static int infer__value_is_float(infer_value_type type) {
    return type == INFER_VALUE_F32 || type == INFER_VALUE_F64;
}

static int infer__value_is_integer(infer_value_type type) {
    return infer__value_size(type) && !infer__value_is_float(type) && type != INFER_VALUE_BOOL;
}

/* Fills `integer` and `number` from the bytes of a value whose type is set. */
static void infer__decode_number(infer_value *value, const void *bytes) {
    uint64_t bits = 0;
    memcpy(&bits, bytes, infer__value_size(value->type));
    switch (value->type) {
    case INFER_VALUE_F32:
        value->number = infer__float_from_bits((uint32_t)bits);
        return;
    case INFER_VALUE_F64:
        memcpy(&value->number, &bits, sizeof bits);
        return;
    case INFER_VALUE_BOOL:
        value->integer = bits != 0;
        break;
    case INFER_VALUE_I8:
        value->integer = (int64_t)(bits ^ 0x80) - 0x80;
        break;
    case INFER_VALUE_I16:
        value->integer = (int16_t)bits;
        break;
    case INFER_VALUE_I32:
        value->integer = (int32_t)bits;
        break;
    default:
        value->integer = (int64_t)bits;
        break;
    }
    value->number = value->type == INFER_VALUE_U64 ? (double)bits : (double)value->integer;
}

INFER_API infer_value infer_value_element(const infer_value *array, size_t index) {
    infer_value element;
    INFER__ZERO(element);
    if (!array || array->type != INFER_VALUE_ARRAY || index >= array->count) return element;
    element.key = array->key;
    element.type = array->element_type;
    if (element.type == INFER_VALUE_STRING) {
        element.string = ((const infer_string *)array->elements)[index];
    } else {
        infer__decode_number(&element, (const char *)array->elements + index * infer__value_size(element.type));
    }
    return element;
}
