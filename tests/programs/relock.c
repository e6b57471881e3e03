/* Deadlocks at once, with nothing to read or say, as a task of a batch job might. */
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;

int main(void)
{
    alarm(180);
    pthread_mutex_lock(&mesh_lock);
    return pthread_mutex_lock(&mesh_lock);
}
