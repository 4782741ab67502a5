<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:09 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.40309334e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">D_Signal,G_Background</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="Yes">True</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|6|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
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
    <Class Name="Background" Index="0"/>
    <Class Name="Signal" Index="1"/>
  </Classes>
  <Transformations NTransformations="2">
    <Transform Name="Decorrelation">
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
      <Matrix Rows="3" Columns="3">
        2.150638224690351e+00 -9.491737834149150e-02 -2.492817294304542e-01 -9.491737834149150e-02 5.418807332265344e-01 -1.077256765817175e-01 -2.492817294304542e-01 -1.077256765817175e-01 1.401450272354359e+00 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        1.441667575785635e+00 -1.486253375077130e-01 -4.947502720505911e-01 -1.486253375077130e-01 5.731338537738424e-01 -1.026675066898001e-01 -4.947502720505911e-01 -1.026675066898001e-01 1.562393116863340e+00 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        1.474518275262077e+00 -1.298937123338950e-01 -2.313619040485094e-01 -1.298937123338950e-01 5.552618482599498e-01 -9.732121444319147e-02 -2.313619040485094e-01 -9.732121444319147e-02 1.302294710740160e+00 
      </Matrix>
    </Transform>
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
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="16" XMin="-2.4762513637542725e+00" XMax="1.4752122163772583e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -2.47625136e+00 -2.47615147e+00 -1.86147380e+00 -1.71061587e+00 -1.57444978e+00 -1.43992126e+00 -1.25261796e+00 -1.16718423e+00 -1.07747924e+00 -9.72358227e-01 -8.91925812e-01 -7.47256696e-01 -6.31781757e-01 -4.98347878e-01 -1.84025481e-01 1.66261673e-01 1.47521222e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var0 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls1_original" NBins="16" XMin="-1.8340156078338623e+00" XMax="4.8202161788940430e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.83401561e+00 -1.83391559e+00 -1.22159135e+00 -1.07936871e+00 -8.80192578e-01 -7.41057158e-01 -6.23294353e-01 -5.48676670e-01 -3.91981035e-01 -2.36039475e-01 -1.00270480e-01 3.71238403e-02 2.09560737e-01 4.43972170e-01 9.09755886e-01 1.82251585e+00 4.82021618e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var0 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls2_original" NBins="31" XMin="-2.4762513637542725e+00" XMax="4.8202161788940430e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -2.47625136e+00 -2.47615147e+00 -1.86147380e+00 -1.71679890e+00 -1.61937106e+00 -1.47028279e+00 -1.39665091e+00 -1.23032892e+00 -1.18684363e+00 -1.14717948e+00 -1.07747924e+00 -1.00389528e+00 -9.39702332e-01 -8.80192578e-01 -8.12080801e-01 -7.41057158e-01 -6.91274524e-01 -6.31243765e-01 -5.99109530e-01 -5.22810161e-01 -4.18796659e-01 -3.40086430e-01 -2.02457532e-01 -1.31239951e-01 -3.92778516e-02 6.09642118e-02 1.98194653e-01 3.54829997e-01 4.93847370e-01 1.10150218e+00 1.82251585e+00 4.82021618e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
      <Variable VarIndex="1">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var1 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls0_original" NBins="16" XMin="-4.3142757415771484e+00" XMax="1.5847849845886230e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -4.31427574e+00 -4.31417561e+00 -2.74611807e+00 -2.21096706e+00 -1.94579816e+00 -1.68842578e+00 -1.55871546e+00 -1.27684021e+00 -1.18516767e+00 -9.55418587e-01 -7.76875079e-01 -6.17168248e-01 -4.80067700e-01 -2.78256893e-01 1.43662557e-01 4.58959341e-01 1.58478498e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var1 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls1_original" NBins="16" XMin="-3.1512229442596436e+00" XMax="1.8366650342941284e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -3.15122294e+00 -3.15112305e+00 -2.51807666e+00 -2.19384503e+00 -1.90638721e+00 -1.58620965e+00 -1.37280858e+00 -1.21316743e+00 -1.05780303e+00 -9.21543539e-01 -7.65358984e-01 -6.03477359e-01 -3.83427322e-01 -1.63402274e-01 6.15802743e-02 5.33339202e-01 1.83666503e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var1 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls2_original" NBins="31" XMin="-4.3142757415771484e+00" XMax="1.8366650342941284e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -4.31427574e+00 -4.31417561e+00 -3.04130578e+00 -2.57125759e+00 -2.35289836e+00 -2.19384503e+00 -2.02270794e+00 -1.92555928e+00 -1.73972833e+00 -1.63474405e+00 -1.57676613e+00 -1.50446844e+00 -1.33651268e+00 -1.24391139e+00 -1.19039309e+00 -1.10168624e+00 -1.03249037e+00 -9.28948462e-01 -8.42755616e-01 -7.72013307e-01 -6.79555595e-01 -6.09359920e-01 -5.04511952e-01 -4.35311735e-01 -3.19934577e-01 -1.63402274e-01 -3.45486812e-02 1.39778629e-01 2.99666584e-01 4.97301996e-01 8.33469927e-01 1.83666503e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
      <Variable VarIndex="2">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var2 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls0_original" NBins="16" XMin="-6.1492699384689331e-01" XMax="5.2524843215942383e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -6.14926994e-01 -6.14826977e-01 1.38458069e-02 6.60590291e-01 1.02097476e+00 1.11925936e+00 1.33588958e+00 1.54591393e+00 1.69708991e+00 1.88223052e+00 2.08820224e+00 2.29507875e+00 2.49341512e+00 2.62451625e+00 2.91657400e+00 3.44725370e+00 5.25248432e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
        <CumulativePDF_cls1>
          <PDF Name="GaussTransform var2 cls1" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls1_original" NBins="16" XMin="-1.4879314899444580e+00" XMax="3.3809599876403809e+00" HasEquidistantBins="0">
              4.63999994e-02 1.04000002e-01 1.67600006e-01 2.31999993e-01 2.96000004e-01 3.60000014e-01 4.23999995e-01 4.88000005e-01 5.51999986e-01 6.15999997e-01 6.80000007e-01 7.44000018e-01 8.08000028e-01 8.71999979e-01 9.35999990e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="16">
              -1.48793149e+00 -1.48783147e+00 -8.28848124e-01 -5.27712822e-01 -1.04682937e-01 2.01901749e-01 3.73561174e-01 4.99202907e-01 6.82273626e-01 8.45378876e-01 1.01352119e+00 1.22962785e+00 1.42913449e+00 1.61986530e+00 1.88137794e+00 2.13787699e+00 3.38095999e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls1>
        <CumulativePDF_cls2>
          <PDF Name="GaussTransform var2 cls2" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls2_original" NBins="31" XMin="-1.4879314899444580e+00" XMax="5.2524843215942383e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.48793149e+00 -1.48783147e+00 -8.28848124e-01 -5.41673541e-01 -2.07064167e-01 -9.98493731e-02 1.56866014e-01 3.02721649e-01 4.40586865e-01 5.15388548e-01 6.77995920e-01 7.82034695e-01 8.92402589e-01 1.01584125e+00 1.07851696e+00 1.16315293e+00 1.29390860e+00 1.39950240e+00 1.47966814e+00 1.55531013e+00 1.64466226e+00 1.74370313e+00 1.88223052e+00 1.99790490e+00 2.08911133e+00 2.28308082e+00 2.40283465e+00 2.57002854e+00 2.79878783e+00 3.12121201e+00 3.44725370e+00 5.25248432e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls2>
      </Variable>
    </Transform>
  </Transformations>
  <MVAPdfs>
    <PDF Name="DL_PDFSig" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="2" KDE_type="1" KDE_iter="1" KDE_border="1" KDE_finefactor="1.0000000000000000e+00">
      <Histogram Name="DL_tr_S_original" NBins="6" XMin="3.6301910877227783e-01" XMax="7.0929640531539917e-01" HasEquidistantBins="1">
        1.16289623e+00 2.44208209e+00 2.90724058e+00 4.76787456e+00 4.76787456e+00 1.27918586e+00 
      </Histogram>
    </PDF>
    <PDF Name="DL_PDFBkg" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="2" KDE_type="1" KDE_iter="1" KDE_border="1" KDE_finefactor="1.0000000000000000e+00">
      <Histogram Name="DL_tr_B_original" NBins="6" XMin="3.6301910877227783e-01" XMax="7.0929640531539917e-01" HasEquidistantBins="1">
        1.03962923e+00 4.15851693e+00 4.27403129e+00 3.58094513e+00 3.23440206e+00 1.03962923e+00 
      </Histogram>
    </PDF>
  </MVAPdfs>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="3" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="3">
        -2.456890047e-01  -1.040998816e+00  -1.629028440e+00  6.936632395e-01  -1.039686203e+00  2.955483198e-01  2.018299103e-01  -6.056511998e-01  9.983069301e-01  1.158783361e-01  -1.005962372e+00  -2.208629996e-01  -1.149093270e+00  1.244524837e+00  4.240782857e-01  7.688420415e-01  1.524937391e+00  -9.784359932e-01  
      </Weights>
      <Biases Rows="6" Columns="1">
        9.547550976e-02  -2.396497689e-02  1.053428650e-01  -1.440074146e-01  1.290655881e-01  1.050740853e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        3.594279885e-01  -4.238537848e-01  4.319622517e-01  9.993743896e-02  -2.811441422e-01  4.806960002e-02  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.739970297e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
