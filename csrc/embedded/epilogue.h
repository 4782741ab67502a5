#pragma GCC diagnostic pop
