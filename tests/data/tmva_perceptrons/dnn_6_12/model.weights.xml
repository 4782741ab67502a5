<?xml version="1.0"?>
<MethodSetup Method="DNN::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.12/06 [396294]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:34 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="9.73701477e-03"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">G</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="Layout" modified="Yes">SIGMOID|4,SYMMRELU|3,GAUSS|3,TANH</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="ErrorStrategy" modified="Yes">SUMOFSQUARES</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,TestRepetitions=1,ConvergenceSteps=2</Option>
  </Options>
  <Variables NVar="3">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
    <Transform Name="Gauss" FlatOrGauss="Gauss">
      <Selection>
        <Input NInputs="3">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
        </Input>
        <Output NOutputs="3">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Variable VarIndex="0">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var0 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="16" XMin="-1.4240745306015015e+00" XMax="1.2081921100616455e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.42407453e+00 -1.42397451e+00 -1.24788451e+00 -1.02643216e+00 -9.26484287e-01 -8.87933373e-01 -8.14727843e-01 -7.66926408e-01 -7.08798885e-01 -6.29338920e-01 -5.40503085e-01 -4.12073374e-01 -3.29864532e-01 -1.89907581e-01 -2.16430128e-02 3.03564966e-01 1.20819211e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var0 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls1_original" NBins="16" XMin="-1.4289387464523315e+00" XMax="4.4129476547241211e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.42893875e+00 -1.42883873e+00 -1.09614527e+00 -9.99145389e-01 -8.73301864e-01 -7.23977923e-01 -6.39956176e-01 -5.55217624e-01 -4.39374596e-01 -3.87686193e-01 -1.86829254e-01 -7.95572773e-02 1.40573993e-01 5.79854786e-01 7.50435710e-01 1.44175351e+00 4.41294765e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var0 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls2_original" NBins="31" XMin="-1.4289387464523315e+00" XMax="4.4129476547241211e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.42893875e+00 -1.42883873e+00 -1.25354111e+00 -1.11634099e+00 -1.04343784e+00 -1.01270974e+00 -9.69657063e-01 -9.13789749e-01 -8.77824068e-01 -8.17911386e-01 -7.86705554e-01 -7.41334677e-01 -7.08859026e-01 -6.60013378e-01 -6.35359466e-01 -5.87210476e-01 -5.44073343e-01 -4.90828812e-01 -4.31386411e-01 -3.94550353e-01 -3.29864532e-01 -2.45551527e-01 -1.86829254e-01 -1.38846695e-01 -3.81673947e-02 1.16545424e-01 2.68177629e-01 4.69220728e-01 6.06768787e-01 8.72449517e-01 1.44175351e+00 4.41294765e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
      <Variable VarIndex="1">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var1 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls0_original" NBins="16" XMin="-7.9933481216430664e+00" XMax="2.8097078800201416e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -7.99334812e+00 -7.99324799e+00 -4.92014885e+00 -3.99121070e+00 -3.20572948e+00 -2.94776964e+00 -2.71040678e+00 -2.34916306e+00 -1.96901846e+00 -1.67748499e+00 -1.30317628e+00 -1.03045630e+00 -7.30927885e-01 -4.31621850e-01 3.16713989e-01 6.42884612e-01 2.80970788e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var1 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls1_original" NBins="16" XMin="-5.6274867057800293e+00" XMax="3.5955355167388916e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -5.62748671e+00 -5.62738657e+00 -4.55220127e+00 -3.98055196e+00 -3.43978381e+00 -2.84800291e+00 -2.35972691e+00 -2.02144337e+00 -1.86087477e+00 -1.60320592e+00 -1.32535625e+00 -8.84905279e-01 -5.97613573e-01 -2.07458794e-01 5.19962490e-01 1.28747690e+00 3.59553552e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var1 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls2_original" NBins="31" XMin="-7.9933481216430664e+00" XMax="3.5955355167388916e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -7.99334812e+00 -7.99324799e+00 -5.46577406e+00 -4.83081245e+00 -4.33445406e+00 -3.98055196e+00 -3.65665054e+00 -3.21499515e+00 -3.05428576e+00 -2.90108132e+00 -2.71040678e+00 -2.52426434e+00 -2.34916306e+00 -2.12804294e+00 -1.98170567e+00 -1.89629269e+00 -1.78056896e+00 -1.60614276e+00 -1.50954008e+00 -1.30883861e+00 -1.16595328e+00 -9.95093822e-01 -7.75669217e-01 -6.26504958e-01 -5.18916070e-01 -3.42686653e-01 -1.70647483e-02 3.43330890e-01 6.32563651e-01 1.08476973e+00 1.63276613e+00 3.59553552e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
      <Variable VarIndex="2">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var2 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls0_original" NBins="16" XMin="-6.4556151628494263e-01" XMax="3.1936628818511963e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -6.45561516e-01 -6.45461500e-01 -3.15036863e-01 -2.05250308e-02 1.87668562e-01 3.78716439e-01 5.16725481e-01 6.35697722e-01 7.95919895e-01 9.54122961e-01 1.09547937e+00 1.21749353e+00 1.34204400e+00 1.48525453e+00 1.72450125e+00 1.95653081e+00 3.19366288e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var2 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls1_original" NBins="16" XMin="-1.6673834323883057e+00" XMax="3.4814901351928711e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.66738343e+00 -1.66728342e+00 -8.71600807e-01 -6.35740519e-01 -3.67191136e-01 -1.41230837e-01 -2.62358435e-03 7.38466457e-02 1.83416367e-01 4.08138543e-01 5.17682195e-01 5.87545156e-01 7.00190485e-01 9.97865677e-01 1.22975028e+00 1.64423406e+00 3.48149014e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var2 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls2_original" NBins="31" XMin="-1.6673834323883057e+00" XMax="3.4814901351928711e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.66738343e+00 -1.66728342e+00 -8.71600807e-01 -6.36599422e-01 -4.30008322e-01 -3.38330269e-01 -2.13492826e-01 -1.05523668e-01 -1.30139254e-02 4.91358601e-02 1.09532647e-01 1.87668562e-01 2.88499087e-01 3.88451666e-01 4.84473914e-01 5.17682195e-01 5.68369150e-01 6.03997052e-01 6.63181186e-01 7.90502131e-01 8.94509196e-01 9.66185570e-01 1.06994069e+00 1.15611470e+00 1.22975028e+00 1.32660890e+00 1.43665040e+00 1.54385936e+00 1.68042719e+00 1.82407188e+00 2.15805197e+00 3.48149014e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights InputWidth="3" Depth="4" LossFunction="R" OutputFunction="S">
    <Layer ActivationFunction="2">
      <Weights rows="4" cols="3">
        2.7001622319221497e-01 1.2074350565671921e-01 -1.3151360750198364e+00 1.3219548463821411e+00 -8.1250138580799103e-02 1.1584702730178833e+00 1.7022645473480225e+00 -4.3070563673973083e-01 -8.0091977119445801e-01 -7.6541030406951904e-01 -1.0365599393844604e+00 -8.4289187192916870e-01 
      </Weights>
      <Biases rows="4" cols="1">
        5.4660391062498093e-02 -1.4325700700283051e-02 2.8542544692754745e-02 -7.4048838578164577e-03 
      </Biases>
    </Layer>
    <Layer ActivationFunction="4">
      <Weights rows="3" cols="4">
        4.2735186219215393e-01 -3.7203231453895569e-01 -3.8200578093528748e-01 9.5161533355712891e-01 -6.4303165674209595e-01 1.1837679147720337e+00 -6.4383101463317871e-01 -6.6808648407459259e-03 1.6444975137710571e+00 -5.1282650232315063e-01 7.2300916910171509e-01 2.8674373030662537e-01 
      </Weights>
      <Biases rows="3" cols="1">
        -1.0983882099390030e-01 1.6690820455551147e-02 2.1378277242183685e-01 
      </Biases>
    </Layer>
    <Layer ActivationFunction="6">
      <Weights rows="3" cols="3">
        -9.1907525062561035e-01 -6.7467457056045532e-01 1.8281415700912476e+00 -5.6949138641357422e-02 -2.1277144551277161e-01 -1.6592386364936829e-01 7.4246190488338470e-02 -1.4072187244892120e-01 7.3000073432922363e-01 
      </Weights>
      <Biases rows="3" cols="1">
        3.8435388356447220e-02 -1.9962197169661522e-02 6.3419558107852936e-02 
      </Biases>
    </Layer>
    <Layer ActivationFunction="0">
      <Weights rows="1" cols="3">
        -1.1172154545783997e-01 -1.7835978418588638e-02 6.1091780662536621e-01 
      </Weights>
      <Biases rows="1" cols="1">
        2.5127869844436646e-01 
      </Biases>
    </Layer>
  </Weights>
</MethodSetup>
