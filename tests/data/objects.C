// Writes objects.root, which holds what uproot cannot write: root -l -b -q objects.C
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>

void objects() {
  TFile file("objects.root", "RECREATE");
  {
    TTree tree("vectors", "");
    TLorentzVector p1, p2;
    TVector2 v(7.0, 8.0);
    double fE;
    tree.Branch("p1", &p1);
    tree.Branch("p2", &p2);
    tree.Branch("v", &v);
    tree.Branch("fE", &fE);
    for (int i = 0; i < 3; i++) {
      p1.SetXYZT(i, 1, 2, 3);
      p2.SetXYZT(10 + i, 11, 12, 13);
      fE = 20 + i;
      tree.Fill();
    }
    tree.Write();
  }
  {
    file.mkdir("inner")->cd();
    TTree tree("kinds", "");
    struct { float grid[2][3]; int n; } list;
    ROOT::Math::XYZVector whole;
    TVector2 unsplit;
    std::vector<ROOT::Math::XYZVector> hits;
    std::vector<std::vector<float>> nested;
    Long64_t big;
    Double32_t packed;
    Double32_t ranged[2] = {1, 2};
    char word[8];
    tree.Branch("list", &list, "grid[2][3]/F:n/I");
    tree.Branch("whole", &whole, 32000, 0);
    tree.Branch("unsplit", &unsplit, 32000, 0);
    tree.Branch("hits", &hits);
    tree.Branch("nested", &nested);
    tree.Branch("big", &big, "big/L");
    tree.Branch("per/cent", &packed, "packed/d[0,256,16]");
    tree.Branch("ranged", ranged, "ranged[2]/d[0,256,16]");
    tree.Branch("word", word, "word/C");
    tree.SetAlias("twice", "2*list.n");
    tree.SetAlias("more", "twice+TMath::Abs(-1)");
    for (int i = 0; i < 3; i++) {
      for (int cell = 0; cell < 6; cell++) list.grid[cell / 3][cell % 3] = 6 * i + cell;
      list.n = i;
      whole.SetXYZ(i, 5, 6);
      unsplit.Set(i + 0.25, 9.0);
      hits.assign(i, ROOT::Math::XYZVector(i, 7, 8));
      nested.assign(i, std::vector<float>(i));
      big = (1LL << 60) + i;
      packed = i + 0.5;
      strcpy(word, i ? "e" : "mu");
      tree.Fill();
      if (i == 1) tree.Write();  // The first cycle has two entries.
    }
    tree.Write();
  }
  auto model = ROOT::RNTupleModel::Create();
  auto maybe = model->MakeField<std::optional<int>>("maybe");
  auto gaps = model->MakeField<std::vector<std::optional<float>>>("gaps");
  auto pair = model->MakeField<std::pair<int, float>>("pair");
  auto grid = model->MakeField<std::array<std::array<float, 3>, 2>>("grid");
  auto either = model->MakeField<std::variant<int, std::string>>("either");
  auto hits = model->MakeField<std::vector<std::pair<float, int>>>("hits");
  auto some = model->MakeField<std::optional<std::vector<float>>>("some");
  auto word = model->MakeField<std::optional<std::string>>("word");
  auto writer = ROOT::RNTupleWriter::Append(std::move(model), "fields", file);
  for (int i = 0; i < 3; i++) {
    *maybe = i == 1 ? std::nullopt : std::optional<int>(i + 5);
    *gaps = {1, std::nullopt};
    *pair = {i, i + 0.5};
    for (int cell = 0; cell < 6; cell++) (*grid)[cell / 3][cell % 3] = 6 * i + cell;
    *either = i;
    hits->assign(i, {i + 0.5, i});
    *some = i == 1 ? std::nullopt : std::optional(std::vector<float>(i + 1, 2));
    *word = i == 1 ? std::nullopt : std::optional<std::string>(i ? "e" : "mu");
    writer->Fill();
  }
}
