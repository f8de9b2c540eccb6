#include <exception>
#include <iostream>

#include "runner.h"

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "Usage: kiln_parity FOLDER\nRuns every .safetensors case in the folder, and names each failure.\n";
    return 2;
  }
  try {
    return kiln::parity::run_folder(argv[1], std::cout) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "kiln_parity: " << error.what() << '\n';
    return 1;
  }
}
