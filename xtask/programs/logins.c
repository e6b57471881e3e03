/*
 Usage: logins PROCESSES
 As on a login node: most processes wait for input that never comes, and one in twenty wakes every second.
*/
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int terminal[2];

    if (argc < 2 || pipe(terminal) != 0)
        return 1;
    for (int count = 1; count < atoi(argv[1]); count++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (;;)
                poll(&(struct pollfd){terminal[0], POLLIN, 0}, 1, count % 20 == 0 ? 1000 : -1);
        }
        usleep(500);
    }
    puts("populated");
    fflush(stdout);
    return getchar();
}
