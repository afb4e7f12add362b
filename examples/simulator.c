/* A simulator that dials in to pronk: a cart must stop on a target. It needs no library.
 *
 *   cc -O2 -o simulator simulator.c && ./simulator 7000
 *
 * With -DOWN_POLICY it plays alone instead, with the policy.c that `pronk export --c` wrote. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static float place, speed, target;
static int steps;

static void reset(unsigned seed) {
    srand(seed);
    target = 2.0f * rand() / RAND_MAX - 1;
    place = speed = steps = 0;
}

/* Action 0 pushes left, 1 does nothing and 2 pushes right. A step on the target pays 1. */
static float step(int action) {
    speed = 0.8f * speed + 0.05f * (action - 1);
    place += speed;
    steps++;
    return 1 - (place > target ? place - target : target - place);
}

#ifdef OWN_POLICY
#include "policy.c"

int main(void) {
    float total = 0, value[1];
    int64_t action[1];
    for (unsigned episode = 1; episode <= 100; episode++)
        for (reset(episode); steps < 20; total += step(action[0]))
            policy((const float[1][3]){{place, speed, target}}, action, value);
    printf("Mean return %.2f\n", total / 100);
}
#else
int main(int count, char **words) {
    struct sockaddr_in pronk = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("127.0.0.1")};
    pronk.sin_port = htons(count > 1 ? atoi(words[1]) : 7000);
    int link, tries = 0, number, episodes = 0;
    while (connect(link = socket(AF_INET, SOCK_STREAM, 0), (void *)&pronk, sizeof pronk)) {
        if (++tries == 600) return fputs("pronk is not listening.\n", stderr), 1;
        close(link), usleep(100000);
    }
    dprintf(link, "{\"observation_space\": {\"type\": \"Box\", \"shape\": [3]},"
                  " \"action_space\": {\"type\": \"Discrete\", \"n\": 3}}\n");
    FILE *lines = fdopen(link, "r");
    char line[2000];
    float total = 0, reward;
    while (fgets(line, sizeof line, lines)) {
        if (sscanf(line, "{\"reset\":%d", &number) == 1) {
            reset(number);
            dprintf(link, "{\"observation\": [%f, %f, %f]}\n", place, speed, target);
        } else if (sscanf(line, "{\"action\":%d", &number) == 1) {
            total += reward = step(number);
            dprintf(link, "{\"observation\": [%f, %f, %f], \"reward\": %f, \"truncated\": %s}\n",
                    place, speed, target, reward, steps == 20 ? "true" : "false");
            /* A second argument is the number of episodes after which to leave. */
            if (steps == 20 && ++episodes == (count > 2 ? atoi(words[2]) : 0)) break;
        } else {
            return fputs(line, stderr), 1; /* pronk says what was wrong. */
        }
    }
    printf("Mean return %.2f\n", episodes ? total / episodes : 0);
}
#endif
