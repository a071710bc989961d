/* spinner: counts for five minutes, and prints its count at the start and at each SIGUSR1. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t is_asked = 1;

static void ask(int number) { is_asked = number; }

int main(void) {
    signal(SIGUSR1, ask);
    alarm(300);
    /* Each turn depends on the last, so that the loop's speed is the core's and not the memory's. */
    for (unsigned long turns = 0, state = 1;; turns++, state = state * 6364136223846793005UL + 1) {
        if (is_asked) {
            is_asked = 0;
            printf("%lu%s\n", turns, state ? "" : " ");
            fflush(stdout);
        }
    }
}
