// Scores one event, which has two hard jets and no tracks.
#include <cmath>
#include <cstdio>
#include <vector>

#include "tagger.h"

int main() {
  std::vector<char> workspace(tagger_workspace_bytes());

  const float scalars[] = {std::log(35.0f), 150.0f};
  const float jets[3][2] = {
      {std::log(90.0f), std::log(60.0f)},  // log(Jet_pt) of both jets
      {0.5f, -1.25f},                      // Jet_eta
      {0.875f, 0.75f},                     // Jet_btag
  };
  float scores[TAGGER_OUTPUT_SIZE];
  if (int error = tagger_predict(scalars, &jets[0][0], 2, nullptr, 0, scores, workspace.data())) {
    std::fprintf(stderr, "tagger_predict failed with the code %d\n", error);
    return 1;
  }

  const char* classes[] = TAGGER_CLASS_NAMES;
  for (int i = 0; i < TAGGER_CLASS_COUNT; ++i) std::printf("%s %f\n", classes[i], scores[i]);
}
