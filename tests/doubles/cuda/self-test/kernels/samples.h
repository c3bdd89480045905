// What the self-test and its kernels pass to each other.
#pragma once

// It has padding in it.
struct Mixed {
    char letter;
    unsigned long long wide;
    short narrow[3];
};

struct WarpResults {
    unsigned from_third, from_below, from_above, from_neighbour, ballot, alike, all, any;
};
