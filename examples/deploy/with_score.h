// Adds the tagger's score to an RDataFrame.
#pragma once

#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>
#include <cmath>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tagger.h"

// A model that is trained again on other features must not get these.
inline void require_names(const std::vector<std::string>& model,
                          const std::vector<std::string>& ours) {
  if (model != ours) throw std::logic_error("with_score.h was written for another model");
}

// Defines the column "score", which is the probability of the signal.
inline ROOT::RDF::RNode with_score(ROOT::RDF::RNode events) {
  require_names(TAGGER_INPUT_SCALARS_FEATURES, {"log(MET_pt)", "sum(Jet_pt)"});
  require_names(TAGGER_INPUT_JET_FEATURES,
                {"log(Jet_pt[Jet_pt > 40])", "Jet_eta[Jet_pt > 40]", "Jet_btag[Jet_pt > 40]"});
  require_names(TAGGER_INPUT_TRACK_FEATURES, {"log(Track_pt)", "abs(Track_dxy)"});
  require_names(TAGGER_CLASS_NAMES, {"signal", "background"});

  // No two threads have the same slot at once. The data frame keeps the workspaces alive.
  auto workspaces = std::make_shared<std::vector<std::vector<char>>>(
      events.GetNSlots(), std::vector<char>(tagger_workspace_bytes()));

  using ROOT::RVecF;
  auto score = [workspaces](unsigned slot, float met, const RVecF& jet_pt, const RVecF& jet_eta,
                            const RVecF& jet_btag, const RVecF& track_pt, const RVecF& track_dxy) {
    const float scalars[] = {std::log(met), Sum(jet_pt)};
    // An input holds all values of its first feature, then all of the second, and so on.
    const auto hard = jet_pt > 40;
    const RVecF pt = jet_pt[hard];
    const RVecF jets = Concatenate(Concatenate(log(pt), jet_eta[hard]), jet_btag[hard]);
    const RVecF tracks = Concatenate(log(track_pt), abs(track_dxy));

    float scores[TAGGER_OUTPUT_SIZE];
    const int error =
        tagger_predict(scalars, jets.data(), static_cast<int>(pt.size()), tracks.data(),
                       static_cast<int>(track_pt.size()), scores, (*workspaces)[slot].data());
    if (error == TAGGER_BAD_LENGTH) throw std::runtime_error("too many jets or tracks to score");
    if (error) throw std::runtime_error("tagger_predict gave the code " + std::to_string(error));
    return scores[0];
  };
  return events.DefineSlot("score", score,
                           {"MET_pt", "Jet_pt", "Jet_eta", "Jet_btag", "Track_pt", "Track_dxy"});
}
