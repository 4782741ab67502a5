<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:08 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="8.37898254e-03"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="Yes">2|4|3</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">RESHAPE|FLAT,BNORM,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="24">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="5" Expression="x5" Label="x5" Title="x5" Unit="" Internal="x5" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="6" Expression="x6" Label="x6" Title="x6" Unit="" Internal="x6" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="7" Expression="x7" Label="x7" Title="x7" Unit="" Internal="x7" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="8" Expression="x8" Label="x8" Title="x8" Unit="" Internal="x8" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="9" Expression="x9" Label="x9" Title="x9" Unit="" Internal="x9" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="10" Expression="x10" Label="x10" Title="x10" Unit="" Internal="x10" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="11" Expression="x11" Label="x11" Title="x11" Unit="" Internal="x11" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="12" Expression="x12" Label="x12" Title="x12" Unit="" Internal="x12" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="13" Expression="x13" Label="x13" Title="x13" Unit="" Internal="x13" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="14" Expression="x14" Label="x14" Title="x14" Unit="" Internal="x14" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="15" Expression="x15" Label="x15" Title="x15" Unit="" Internal="x15" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="16" Expression="x16" Label="x16" Title="x16" Unit="" Internal="x16" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="17" Expression="x17" Label="x17" Title="x17" Unit="" Internal="x17" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="18" Expression="x18" Label="x18" Title="x18" Unit="" Internal="x18" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="19" Expression="x19" Label="x19" Title="x19" Unit="" Internal="x19" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="20" Expression="x20" Label="x20" Title="x20" Unit="" Internal="x20" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="21" Expression="x21" Label="x21" Title="x21" Unit="" Internal="x21" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="22" Expression="x22" Label="x22" Title="x22" Unit="" Internal="x22" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="23" Expression="x23" Label="x23" Title="x23" Unit="" Internal="x23" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="3" InputDepth="2" InputHeight="4" InputWidth="3" BatchSize="1" BatchDepth="20" BatchHeight="2" BatchWidth="12" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <ReshapeLayer Depth="1" Height="1" Width="24" Flattening="1"/>
    <BatchNormLayer Momentum="-1.0000000000000000e+00" Epsilon="9.9999997473787516e-05">
      <Training-mu Rows="1" Columns="24">
        9.944654703e-01  1.376286268e+00  -3.614552617e-01  -2.562156320e-01  -1.342430152e-02  -2.032983780e+00  3.461379766e+00  -8.474902511e-01  1.457095385e+00  1.015736818e+00  -8.506982327e-01  8.604989648e-01  7.521083951e-01  1.269574165e+00  1.269485235e+00  2.861751318e+00  -6.082044244e-01  -1.362122774e+00  6.275302768e-01  9.019836187e-01  1.874186397e-01  3.916899860e-01  -1.381543040e+00  1.915428162e+00  
      </Training-mu>
      <Training-variance Rows="1" Columns="24">
        1.385963082e+00  4.460914731e-01  2.959465981e-01  5.386261940e-01  1.522898316e+00  5.969163418e+00  1.536595464e+00  2.596161366e+00  3.945603848e+00  3.663651049e-01  2.470788002e+00  4.885728359e+00  4.238673151e-01  2.055855036e+00  1.472850323e+00  5.200429559e-01  4.269730568e+00  1.892260194e+00  1.291659474e+00  1.089850664e+00  5.065761566e+00  1.361155957e-01  7.750573754e-01  4.603942871e+00  
      </Training-variance>
      <Gamma Rows="1" Columns="24">
        1.066487789e+00  6.749764085e-01  1.112477660e+00  9.816932082e-01  7.847238779e-01  9.425642490e-01  7.869111896e-01  7.026614547e-01  7.825034857e-01  8.210969567e-01  6.814333797e-01  7.401047945e-01  8.006914854e-01  9.580938220e-01  8.064049482e-01  9.657785296e-01  1.144633293e+00  8.090000749e-01  1.010630846e+00  9.686377645e-01  8.963069320e-01  9.387726784e-01  1.329322696e+00  9.263610840e-01  
      </Gamma>
      <Beta Rows="1" Columns="24">
        -8.070077747e-03  3.284529783e-03  -1.132583059e-02  9.166505188e-03  -4.762974568e-03  6.114218384e-03  -5.740388297e-03  -2.609226387e-03  3.228149610e-03  -4.205341451e-03  4.388008267e-03  4.705624655e-03  -5.319920368e-03  3.432944790e-02  5.207637791e-03  -9.987317026e-03  7.857817225e-03  -4.891816527e-03  4.168286547e-02  -7.331459317e-03  6.114324089e-03  -2.175212838e-03  1.621412672e-02  2.884893306e-02  
      </Beta>
    </BatchNormLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="24">
        -4.862052500e-01  3.046718240e-01  -2.133731991e-01  1.497709453e-01  -3.878737688e-01  5.329305530e-01  -5.949475765e-01  -1.295258701e-01  4.241181910e-02  -3.281888366e-01  5.262510180e-01  5.262666345e-01  -5.063819885e-01  6.404114515e-02  6.369525194e-01  -1.846794933e-01  3.108699918e-01  -5.686331391e-01  6.241420284e-02  -3.714313209e-01  3.316040337e-01  -3.936140239e-02  3.443563879e-01  2.366453260e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        6.902648602e-03  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
