<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:31:47 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.28870010e-02"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">U</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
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
  <Classes NClass="1">
    <Class Name="Regression" Index="0"/>
  </Classes>
  <Targets NTrgt="2">
    <Target TargetIndex="0" Expression="t0" Label="t0" Title="t0" Unit="" Internal="t0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Target TargetIndex="1" Expression="t1" Label="t1" Title="t1" Unit="" Internal="t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Targets>
  <Transformations NTransformations="1">
    <Transform Name="Gauss" FlatOrGauss="Flat">
      <Selection>
        <Input NInputs="5">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Target" Label="t0" Expression="t0"/>
          <Input Type="Target" Label="t1" Expression="t1"/>
        </Input>
        <Output NOutputs="5">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
          <Output Type="Target" Label="t0" Expression="t0"/>
          <Output Type="Target" Label="t1" Expression="t1"/>
        </Output>
      </Selection>
      <Variable VarIndex="0">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var0 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="31" XMin="-1.4289387464523315e+00" XMax="4.4129476547241211e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.42893875e+00 -1.42883873e+00 -1.17785645e+00 -1.11844635e+00 -1.04422295e+00 -1.00445187e+00 -9.55502212e-01 -9.22461689e-01 -8.77824068e-01 -8.17484379e-01 -7.44892418e-01 -7.14237034e-01 -6.39956176e-01 -6.10384643e-01 -5.72276831e-01 -5.36801577e-01 -4.95524466e-01 -4.46947515e-01 -3.95606846e-01 -3.54643047e-01 -2.49109805e-01 -1.75384641e-01 -1.38846695e-01 -6.61561564e-02 2.38474123e-02 1.34771839e-01 2.68177629e-01 4.99183238e-01 5.97943902e-01 7.99889922e-01 1.17691827e+00 4.41294765e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="1">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var1 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls0_original" NBins="31" XMin="-5.8624548912048340e+00" XMax="3.5955355167388916e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -5.86245489e+00 -5.86235476e+00 -4.94933558e+00 -4.22189474e+00 -3.88800859e+00 -3.55064750e+00 -3.22094369e+00 -2.97144842e+00 -2.84604239e+00 -2.63501835e+00 -2.45557404e+00 -2.33312488e+00 -2.13252950e+00 -2.03023124e+00 -1.89624739e+00 -1.77940643e+00 -1.67111588e+00 -1.53030753e+00 -1.35627031e+00 -1.23962545e+00 -1.06414747e+00 -8.91658247e-01 -7.52431273e-01 -6.34756267e-01 -5.75072825e-01 -4.39684421e-01 -1.46557078e-01 3.93228605e-02 6.30158842e-01 1.03384006e+00 1.92926145e+00 3.59553552e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="2">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var2 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var2_cls0_original" NBins="31" XMin="-1.8470505475997925e+00" XMax="3.4814901351928711e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -1.84705055e+00 -1.84695053e+00 -1.05499172e+00 -6.90463603e-01 -4.95852679e-01 -3.48586798e-01 -1.80085644e-01 -7.02965930e-02 2.16511488e-02 9.18505192e-02 1.33412272e-01 2.15516165e-01 2.61935771e-01 3.88451666e-01 5.09491265e-01 5.76038539e-01 6.07619345e-01 7.20467687e-01 7.93179870e-01 9.12607551e-01 9.69214976e-01 1.05472577e+00 1.10861540e+00 1.20509696e+00 1.26905799e+00 1.33358181e+00 1.42552269e+00 1.55986714e+00 1.80298746e+00 1.96434915e+00 2.24012637e+00 3.48149014e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="3">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var3 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var3_cls0_original" NBins="31" XMin="1.0469420433044434e+01" XMax="3.2023162841796875e+01" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              1.04694204e+01 1.04695206e+01 1.22043543e+01 1.34167271e+01 1.39277487e+01 1.43766298e+01 1.45151176e+01 1.47685184e+01 1.50585928e+01 1.53254166e+01 1.55093737e+01 1.58565283e+01 1.61234894e+01 1.63764114e+01 1.65300007e+01 1.67221069e+01 1.69342079e+01 1.71994762e+01 1.73541317e+01 1.76030712e+01 1.78817291e+01 1.82490425e+01 1.85868568e+01 1.88938847e+01 1.94266243e+01 1.98425617e+01 2.02606201e+01 2.07904415e+01 2.12816143e+01 2.18728333e+01 2.34952412e+01 3.20231628e+01 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="4">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var4 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var4_cls0_original" NBins="31" XMin="-2.9878668785095215e+00" XMax="6.8036718368530273e+00" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              -2.98786688e+00 -2.98776698e+00 -1.24924374e+00 -5.29345036e-01 -2.05637828e-01 9.80732292e-02 4.76595163e-01 7.23371625e-01 9.59929407e-01 1.11512220e+00 1.30891716e+00 1.40457511e+00 1.56827521e+00 1.65139270e+00 1.74784422e+00 1.90629399e+00 2.07611847e+00 2.20295644e+00 2.31268358e+00 2.47179151e+00 2.58234906e+00 2.71018243e+00 2.79642487e+00 2.95744967e+00 3.17921400e+00 3.35302615e+00 3.58373404e+00 3.76255274e+00 4.07241201e+00 4.65169048e+00 5.16463137e+00 6.80367184e+00 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="3" LossFunction="R" Initialization="X" Regularization="0" OutputFunction="I" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="3">
        -1.003384233e+00  -1.305834770e+00  -1.509897709e+00  1.215585351e+00  -4.902399182e-01  5.550782382e-02  -1.581427455e-02  -1.107047424e-01  1.516776204e+00  3.629430532e-01  -1.099016190e+00  -3.041070402e-01  -1.091522455e+00  1.162217140e+00  2.493096143e-01  9.751992822e-01  1.084451199e+00  -1.319369912e+00  
      </Weights>
      <Biases Rows="6" Columns="1">
        -3.251460791e-01  1.584177166e-01  1.325706393e-01  -1.464554295e-02  -7.191564888e-02  -5.877583474e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="2" ActivationFunction="0">
      <Weights Rows="2" Columns="6">
        -9.183332324e-02  4.891370833e-01  9.672304988e-02  -4.507586956e-01  -9.842408299e-01  -4.342882335e-01  -6.253974438e-01  1.321306527e-01  -2.455806136e-01  -3.715317249e-01  -4.137900770e-01  -3.550053537e-01  
      </Weights>
      <Biases Rows="2" Columns="1">
        1.032494009e-01  -2.074386366e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
