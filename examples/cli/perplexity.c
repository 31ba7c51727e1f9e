#include "cli.h"

int command_perplexity(int argc, char **argv) {
    (void)argc;
    cli_fail("'%s' is not written yet", argv[0]);
}
