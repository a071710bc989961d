/* stat_loop PASSES: the floor for a process lister. Reads each /proc/PID/stat, parses nothing, prints the count. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    long files = 0;
    for (int left = atoi(argv[1]); left > 0; left--) {
        DIR *proc = opendir("/proc");
        if (!proc) return 1;
        for (struct dirent *entry; (entry = readdir(proc));) {
            char path[300], text[1024];
            if (!isdigit((unsigned char)entry->d_name[0])) continue;
            snprintf(path, sizeof path, "%s/stat", entry->d_name);
            int file = openat(dirfd(proc), path, O_RDONLY);
            if (file < 0) continue;
            files += read(file, text, sizeof text) > 0;
            close(file);
        }
        closedir(proc);
    }
    printf("%ld\n", files);
    return 0;
}
