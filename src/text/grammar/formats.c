/* JSON Schema's formats. Each pattern is the part of its standard that validators agree on. */

#define INFER__FORMAT_DATE                                                                                             \
    "(?!0000)(\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|"             \
    "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
#define INFER__FORMAT_HOUR "([01]\\d|2[0-3]):[0-5]\\d"
#define INFER__FORMAT_TIME INFER__FORMAT_HOUR ":[0-5]\\d(\\.\\d{1,9})?(Z|[-+]" INFER__FORMAT_HOUR ")"
#define INFER__FORMAT_HOURS "T(?=\\d)(\\d{1,9}H(\\d{1,9}M(\\d{1,9}S)?)?|\\d{1,9}M(\\d{1,9}S)?|\\d{1,9}S)"
#define INFER__FORMAT_OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define INFER__FORMAT_IPV4 "(" INFER__FORMAT_OCTET "\\.){3}" INFER__FORMAT_OCTET
#define INFER__FORMAT_HEX "[0-9a-fA-F]"
#define INFER__FORMAT_GROUP INFER__FORMAT_HEX "{1,4}"
#define INFER__FORMAT_GROUPS "(" INFER__FORMAT_GROUP "(:" INFER__FORMAT_GROUP ")*)?"
#define INFER__FORMAT_LABEL "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
#define INFER__FORMAT_SHORT_LABEL "(?![^.]{64})" INFER__FORMAT_LABEL
#define INFER__FORMAT_ATOM "[-\\w!#$%&'*+/=?^`{|}~]+"
#define INFER__FORMAT_IN_URI(more) "([-\\w.~!$&'()*+,;=" more "]|%" INFER__FORMAT_HEX "{2})"
#define INFER__FORMAT_PATH INFER__FORMAT_IN_URI(":@/")
#define INFER__FORMAT_QUERY "(\\?" INFER__FORMAT_IN_URI(":@/?") "*)?(#" INFER__FORMAT_IN_URI(":@/?") "*)?"
#define INFER__FORMAT_AUTHORITY                                                                                        \
    "//(" INFER__FORMAT_IN_URI(":") "+@)?" INFER__FORMAT_IN_URI("") "*(:\\d{1,5})?(/" INFER__FORMAT_PATH "*)?"
#define INFER__FORMAT_URI "[a-zA-Z][-a-zA-Z0-9+.]*:(" INFER__FORMAT_AUTHORITY "|(?!//)" INFER__FORMAT_PATH "+)"
#define INFER__FORMAT_REFERENCE                                                                                        \
    "(" INFER__FORMAT_URI "|" INFER__FORMAT_AUTHORITY "|(?!//|[^/?#]*:)" INFER__FORMAT_PATH "*)"
#define INFER__FORMAT_EMAIL INFER__FORMAT_ATOM "(\\." INFER__FORMAT_ATOM ")*@(" INFER__FORMAT_LABEL "\\.)+[a-zA-Z]{2,}"
#define INFER__FORMAT_HOST INFER__FORMAT_SHORT_LABEL "(\\." INFER__FORMAT_SHORT_LABEL ")*"
#define INFER__FORMAT_POINTER "(/([^~/]|~[01])*)*"
#define INFER__FORMAT_UUID(version, variant)                                                                           \
    INFER__FORMAT_HEX "{8}-" INFER__FORMAT_HEX "{4}-" version INFER__FORMAT_HEX "{3}-" variant INFER__FORMAT_HEX       \
                      "{3}-" INFER__FORMAT_HEX "{12}"

typedef struct infer__string_format {
    const char *name;
    uint32_t longest;
    const char *pattern; /* NULL for those that say how to show or use a string, and allow any */
} infer__string_format;

/* clang-format off */
static const infer__string_format infer__string_formats[] = {
    {"date", INFER__UNBOUNDED, INFER__FORMAT_DATE},
    {"time", INFER__UNBOUNDED, INFER__FORMAT_TIME},
    {"date-time", INFER__UNBOUNDED, INFER__FORMAT_DATE "T" INFER__FORMAT_TIME},
    {"duration", INFER__UNBOUNDED,
     "P(\\d{1,9}W|" INFER__FORMAT_HOURS "|(\\d{1,9}Y(\\d{1,9}M(\\d{1,9}D)?)?|\\d{1,9}M(\\d{1,9}D)?|\\d{1,9}D)"
     "(" INFER__FORMAT_HOURS ")?)"},
    {"uuid", INFER__UNBOUNDED, INFER__FORMAT_UUID(INFER__FORMAT_HEX, INFER__FORMAT_HEX)},
    {"uuid4", INFER__UNBOUNDED, INFER__FORMAT_UUID("4", "[89abAB]")},
    {"email", 254, INFER__FORMAT_EMAIL},
    {"idn-email", 254, INFER__FORMAT_EMAIL},
    {"hostname", 253, INFER__FORMAT_HOST},
    {"idn-hostname", 253, INFER__FORMAT_HOST},
    {"ipv4", INFER__UNBOUNDED, INFER__FORMAT_IPV4},
    {"ipv6", INFER__UNBOUNDED,
     "(" INFER__FORMAT_GROUP ":){7}" INFER__FORMAT_GROUP "|::([fF]{4}:)?" INFER__FORMAT_IPV4 "|"
     "(?!:*(" INFER__FORMAT_GROUP ":+){7}" INFER__FORMAT_HEX ")" INFER__FORMAT_GROUPS "::" INFER__FORMAT_GROUPS},
    {"uri", INFER__UNBOUNDED, INFER__FORMAT_URI INFER__FORMAT_QUERY},
    {"iri", INFER__UNBOUNDED, INFER__FORMAT_URI INFER__FORMAT_QUERY},
    {"uri-reference", INFER__UNBOUNDED, INFER__FORMAT_REFERENCE INFER__FORMAT_QUERY},
    {"iri-reference", INFER__UNBOUNDED, INFER__FORMAT_REFERENCE INFER__FORMAT_QUERY},
    {"json-pointer", INFER__UNBOUNDED, INFER__FORMAT_POINTER},
    {"relative-json-pointer", INFER__UNBOUNDED, "(0|[1-9]\\d?)(#|" INFER__FORMAT_POINTER ")"},
    {"password", INFER__UNBOUNDED, NULL},
    {"binary", INFER__UNBOUNDED, NULL},
    {"path", INFER__UNBOUNDED, NULL}};
/* clang-format on */

static const infer__string_format *infer__find_string_format(const char *name) {
    for (size_t i = 0; i < INFER__COUNT(infer__string_formats); i++) {
        if (!strcmp(infer__string_formats[i].name, name)) return &infer__string_formats[i];
    }
    return NULL;
}
