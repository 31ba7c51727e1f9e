# Lets the tests share one compiled copy of the library, private functions and all. Prints infer.h with those functions
# external: whole with `-v bodies=1`, and otherwise as declarations. Every line keeps its number.
#
# It relies on the sources' layout. A function that is inline, has a target or is named by a macro stays as it is.

NR == 1 {
    print "_Pragma(\"GCC system_header\") " $0 # nothing uses some of what stays
    next
}

in_body {
    in_body = $0 != "}"
    print bodies ? $0 : ""
    next
}

/^(INFER__PRINTF\([0-9, ]*\) |INFER__MAYBE_UNUSED )?static [a-zA-Z0-9_ ]*[ *]infer__[a-z0-9_]*\(/ && !/static inline/ {
    sub(/static /, "")
    in_signature = 1
}

/^INFER_API / {
    in_signature = 1
}

in_signature && /[;{]( *\/\*.*\*\/)?$/ {
    in_signature = 0
    in_body = /\{( *\/\*.*\*\/)?$/
    if (in_body && !bodies) sub(/ *\{.*/, ";")
}

{ print }
