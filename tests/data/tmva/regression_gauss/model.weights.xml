<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:39:31 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.06701756e-02"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">G(_T_)</Option>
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
    <Transform Name="Gauss" FlatOrGauss="Gauss">
      <Selection>
        <Input NInputs="2">
          <Input Type="Target" Label="t0" Expression="t0"/>
          <Input Type="Target" Label="t1" Expression="t1"/>
        </Input>
        <Output NOutputs="2">
          <Output Type="Target" Label="t0" Expression="t0"/>
          <Output Type="Target" Label="t1" Expression="t1"/>
        </Output>
      </Selection>
      <Variable VarIndex="0">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var0 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var0_cls0_original" NBins="31" XMin="1.0469420433044434e+01" XMax="3.2023162841796875e+01" HasEquidistantBins="0">
              2.36734692e-02 5.30612245e-02 8.55102018e-02 1.18367344e-01 1.51020408e-01 1.83673471e-01 2.16326535e-01 2.48979598e-01 2.81632662e-01 3.14285725e-01 3.46938789e-01 3.79591823e-01 4.12244886e-01 4.44897950e-01 4.77551013e-01 5.10204077e-01 5.42857170e-01 5.75510204e-01 6.08163238e-01 6.40816331e-01 6.73469365e-01 7.06122458e-01 7.38775492e-01 7.71428585e-01 8.04081619e-01 8.36734712e-01 8.69387746e-01 9.02040839e-01 9.34693873e-01 9.67346966e-01 1.00000000e+00 
            </Histogram>
            <HistogramBinning NBins="31">
              1.04694204e+01 1.04695206e+01 1.22043543e+01 1.34167271e+01 1.39277487e+01 1.43766298e+01 1.45151176e+01 1.47685184e+01 1.50585928e+01 1.53254166e+01 1.55093737e+01 1.58565283e+01 1.61234894e+01 1.63764114e+01 1.65300007e+01 1.67221069e+01 1.69342079e+01 1.71994762e+01 1.73541317e+01 1.76030712e+01 1.78817291e+01 1.82490425e+01 1.85868568e+01 1.88938847e+01 1.94266243e+01 1.98425617e+01 2.02606201e+01 2.07904415e+01 2.12816143e+01 2.18728333e+01 2.34952412e+01 3.20231628e+01 
            </HistogramBinning>
          </PDF>
        </CumulativePDF_cls0>
      </Variable>
      <Variable VarIndex="1">
        <CumulativePDF_cls0>
          <PDF Name="GaussTransform var1 cls0" MinNSmooth="0" MaxNSmooth="0" InterpolMethod="1" KDE_type="0" KDE_iter="1" KDE_border="1" KDE_finefactor="0.0000000000000000e+00">
            <Histogram Name="Cumulative_Var1_cls0_original" NBins="31" XMin="-2.9878668785095215e+00" XMax="6.8036718368530273e+00" HasEquidistantBins="0">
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
        -6.748387814e-01  -1.094812751e+00  -1.330218911e+00  1.366193295e+00  -3.779844344e-01  -3.738898784e-02  -1.062030792e-01  -2.685550153e-01  1.498937607e+00  5.081582069e-01  -9.429125786e-01  -2.945837975e-01  -1.219979405e+00  1.111725330e+00  3.249921203e-01  1.053124070e+00  1.017713547e+00  -1.495221376e+00  
      </Weights>
      <Biases Rows="6" Columns="1">
        9.879539721e-04  -2.663800120e-01  1.493264921e-02  6.286563724e-02  -4.371498525e-02  -2.817620039e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="2" ActivationFunction="0">
      <Weights Rows="2" Columns="6">
        -3.724571168e-01  4.145004451e-01  -1.541171670e-01  -6.161736846e-01  -9.493265748e-01  -4.371845722e-01  -3.104003072e-01  1.848687083e-01  -6.053536758e-02  -2.406709045e-01  -4.604964852e-01  -3.067626059e-01  
      </Weights>
      <Biases Rows="2" Columns="1">
        -2.391258478e-01  2.084260434e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
