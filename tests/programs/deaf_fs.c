/* Usage: deaf_fs FOLDER. Mounts a FUSE filesystem there that takes each request and answers none,
 * so that not even SIGKILL ends a process that uses it. */
#include "case.h"
#include <linux/fuse.h>
#include <sys/mount.h>

int main(int count, char **arguments)
{
    static char request[1 << 17];
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } greeting = {{.len = sizeof greeting}, {.major = FUSE_KERNEL_VERSION, .minor = 31}};
    char options[80];
    int device = open("/dev/fuse", O_RDWR);

    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    CHECK(count == 2 && mount("deaf", arguments[1], "fuse.deaf", 0, options) == 0);
    CHECK(read(device, request, sizeof request) > 0);
    greeting.header.unique = ((struct fuse_in_header *)request)->unique;
    CHECK(write(device, &greeting, sizeof greeting) == sizeof greeting);
    case_say("ready");
    while (read(device, request, sizeof request) > 0 || errno == EINTR)
        ;
}
