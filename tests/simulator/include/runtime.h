// What a simulated kernel may ask of runtime.cpp.
#pragma once

struct uint3 { unsigned x, y, z; };

extern "C" {
uint3 sim_thread_index();
uint3 sim_block_index();
uint3 sim_block_size();
uint3 sim_grid_size();
unsigned sim_lane();
// Returns whether any thread voted.
bool sim_barrier(bool vote);
// Waits for the lanes of `mask`, then gives the value of each. `source` must be one of them.
void sim_exchange(unsigned mask, unsigned long long value, unsigned long long* lanes, int source);
}
