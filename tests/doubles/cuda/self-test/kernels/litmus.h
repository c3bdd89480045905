// What the litmus tests and their kernels share.
#pragma once

constexpr unsigned litmus_threads = 64, longest_message = 4096;

// Messages go one way and acknowledgements the other. Each word of a message is the number of its round, from 1.
struct Channel {
    unsigned data[longest_message];
    unsigned sent, relayed, received;
    // The words that the receiver found out of date.
    unsigned stale[litmus_threads];
};

// The part of a grid's first block. Further blocks take the parts that follow.
enum Part : unsigned { sender, receiver };

struct Rounds {
    unsigned first, last, words;
};
