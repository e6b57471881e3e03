/* Usage: empty_fs FOLDER. Mounts a FUSE filesystem there in which no name exists, and serves it. */
#include "case.h"
#include <linux/fuse.h>
#include <sys/mount.h>

int main(int count, char **arguments)
{
    static union {
        struct fuse_in_header header;
        char bytes[1 << 17];
    } request;
    char options[80];
    int device = open("/dev/fuse", O_RDWR);

    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    CHECK(count == 2 && mount("empty", arguments[1], "fuse.empty", 0, options) == 0);
    while (read(device, &request, sizeof request) > 0 || errno == EINTR) {
        struct {
            struct fuse_out_header header;
            struct fuse_init_out init;
        } reply = {
            {.len = sizeof reply.header, .error = -ENOENT, .unique = request.header.unique},
            {.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION, .max_write = 4096},
        };
        if (request.header.opcode == FUSE_INIT) {
            reply.header.len = sizeof reply;
            reply.header.error = 0;
        }
        if (write(device, &reply, reply.header.len) == sizeof reply)
            case_say("ready");
    }
}
