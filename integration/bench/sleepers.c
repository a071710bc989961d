/* sleepers COUNT: forks COUNT sleeping children, prints a line, and ends with them when stdin closes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (int left = atoi(argv[1]); left > 0; left--) {
        pid_t child = fork();
        if (child < 0) {
            perror("sleepers: fork");
            return 1;
        }
        if (child == 0) {
            char byte;
            close(STDOUT_FILENO); /* Or the reader would wait for ever after a failed fork. */
            _exit(read(STDIN_FILENO, &byte, 1) < 0);
        }
    }
    puts("ready");
    fflush(stdout);
    while (wait(NULL) > 0) {}
    return 0;
}
