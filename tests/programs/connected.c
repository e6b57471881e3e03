/* Usage: connected PORT [PEER_PORT...]
 * Listens on a loopback port, connects to others, says "ready" and sleeps. */
#include "case.h"
#include <arpa/inet.h>

int main(int argc, char **argv)
{
    for (int index = 1; index < argc; index++) {
        struct sockaddr_in address = {
            .sin_family = AF_INET,
            .sin_port = htons(atoi(argv[index])),
            .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
        };
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        if (index == 1)
            CHECK(bind(fd, &address, sizeof address) == 0 && listen(fd, 8) == 0);
        else
            CHECK(connect(fd, &address, sizeof address) == 0);
    }
    case_say("ready");
    return sleep(CASE_LIFETIME_S);
}
