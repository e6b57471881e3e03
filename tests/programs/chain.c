/*
 One thread waits for a second, which waits for a third. The third waits on a
 condition, which frees the event mutex but not its other one. The main thread
 only joins, so it is no victim. A fifth thread could yet signal, unless the
 variant is "closed".
*/
#include "case.h"

static pthread_mutex_t session_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t channel_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t event_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t callback_finished = PTHREAD_COND_INITIALIZER;

FRAME static void *close_channel(void *arg)
{
    pthread_mutex_lock(&channel_mutex);
    pthread_mutex_lock(&event_mutex);
    case_culprit();
    for (;;)
        pthread_cond_wait(&callback_finished, &event_mutex);
    return arg;
}

FRAME static void *send_message(void *arg)
{
    case_await(1);
    pthread_mutex_lock(&session_mutex);
    case_is("closed") ? case_culprit() : case_victim();
    pthread_mutex_lock(&channel_mutex);
    return arg;
}

FRAME static void *list_sessions(void *arg)
{
    case_await(2);
    case_victim();
    pthread_mutex_lock(&session_mutex);
    return arg;
}

static void *await_signal(void *arg)
{
    pause();
    return arg;
}

int main(void)
{
    case_start();
    case_say("kind: %s; words: channel_mutex, close_channel", case_is("closed") ? "deadlock" : "long_hold");
    case_threads(!case_is("closed"), await_signal, NULL);
    case_thread(close_channel, NULL);
    case_thread(send_message, NULL);
    pthread_t last = case_thread(list_sessions, NULL);
    case_await(3);
    case_ready();
    pthread_join(last, NULL);
}
