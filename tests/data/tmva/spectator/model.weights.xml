<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:45 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.23069286e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N(_V_,_S_)</Option>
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
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
      <Selection>
        <Input NInputs="4">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Spectator" Label="t0+t1" Expression="t0+t1"/>
        </Input>
        <Output NOutputs="4">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
          <Output Type="Spectator" Label="t0+t1" Expression="t0+t1"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.4239745140075684e+00" Max="1.2081921100616455e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="2.8097078800201416e+00"/>
          <Range Index="2" Min="-6.4546149969100952e-01" Max="3.1936628818511963e+00"/>
          <Range Index="3" Min="1.5235486030578613e+01" Max="2.4576187133789062e+01"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-5.6273865699768066e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
          <Range Index="3" Min="1.4782291412353516e+01" Max="3.4236953735351562e+01"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
          <Range Index="3" Min="1.4782291412353516e+01" Max="3.4236953735351562e+01"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="3" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="3">
        -4.564906061e-01  -1.362772226e+00  -1.296456099e+00  1.016926289e+00  -5.518937111e-01  -3.164891303e-01  -2.400199622e-01  -5.192206502e-01  1.588303924e+00  2.957001626e-01  -7.076271772e-01  -6.123734117e-01  -9.163734317e-01  1.363225341e+00  4.824378788e-01  9.663994908e-01  1.296089530e+00  -1.510270238e+00  
      </Weights>
      <Biases Rows="6" Columns="1">
        -7.591056079e-02  2.251900285e-01  -1.180063486e-01  1.466478109e-01  -1.823745072e-01  1.829770356e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -3.496611118e-02  -7.701408267e-01  1.111909151e+00  -2.602006495e-01  8.537682891e-02  -6.159509420e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        -1.516058594e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
