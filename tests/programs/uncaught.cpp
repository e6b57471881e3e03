// Dies of an exception that nothing catches.
#include <stdexcept>

__attribute__((noinline)) void parse_limits(int count)
{
    if (count > 0)
        throw std::runtime_error("too many");
}

int main(int argc, char **)
{
    parse_limits(argc);
    return 0;
}
