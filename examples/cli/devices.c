/* infer devices */
#include "setup.h"

static void print_device(const infer_device_info *device) {
    static const char *const kinds[] = {"processor", "discrete GPU", "integrated GPU", "software driver"};
    printf("%-9s%s%s\n", device->id, device->name[0] ? device->name : device->problem,
           device->is_default ? " (default)" : "");
    if (device->kind == INFER_DEVICE_CPU) return;
    printf("%9s%s, %s, %.1f GiB\n", "", kinds[device->kind], device->driver, (double)device->memory_bytes / (1 << 30));
    if (device->problem[0]) {
        printf("%9scannot be used: %s\n", "", device->problem);
    } else {
        printf("%9s%s tier, subgroups of %u\n", "", cli_tier_name(device->tier), device->subgroup_size);
    }
}

int command_devices(int argc, char **argv) {
    int verbose = 0;
    const cli_option options[] = {{"-v --verbose", NULL, CLI_FLAG, &verbose, "Show the library's log"}, {0}};
    cli_parse(argc, argv, options);
    const infer_host host = cli_host(verbose);
    infer_device_info devices[64];
    const size_t count = infer_devices(devices, CLI_COUNT(devices), &host);
    for (size_t i = 0; i < count && i < CLI_COUNT(devices); i++) print_device(&devices[i]);
    return 0;
}
