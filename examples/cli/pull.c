#include "cli.h"

int command_pull(int argc, char **argv) {
    (void)argc;
    cli_fail("'%s' is not written yet", argv[0]);
}
