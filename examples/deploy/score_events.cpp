// Scores the events of ROOT files on all cores.
#include <TROOT.h>

#include <iostream>

#include "with_score.h"

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: score_events OUTPUT.root INPUT.root...");
  ROOT::EnableImplicitMT();  // Before the data frame is made, as that fixes the number of slots.
  ROOT::RDataFrame events("Events", std::vector<std::string>(argv + 2, argv + argc));
  with_score(events).Snapshot("scores", argv[1], {"run", "event", "score"});
  std::cout << "Scored on " << events.GetNSlots() << " slots\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
