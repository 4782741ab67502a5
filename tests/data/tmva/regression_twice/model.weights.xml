<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:39:29 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.88140869e-02"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">S,D,N</Option>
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
  <Transformations NTransformations="3">
    <Transform Name="Normalize" UseOffsetOrNot="NoOffset">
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
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-5.8623547554016113e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.8469505310058594e+00" Max="3.4814901351928711e+00"/>
          <Range Index="3" Min="1.0469520568847656e+01" Max="3.2023162841796875e+01"/>
          <Range Index="4" Min="-2.9877669811248779e+00" Max="6.8036718368530273e+00"/>
        </Ranges>
      </Class>
    </Transform>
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
        6.760288619749654e+00 -5.922722537326341e-01 -9.329658289783087e-01 -5.922722537326341e-01 3.517921651787003e+00 -3.532845725202864e-01 -9.329658289783087e-01 -3.532845725202864e-01 4.129684320908721e+00 
      </Matrix>
    </Transform>
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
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
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.9169459342956543e+00" Max="5.9501428604125977e+00"/>
          <Range Index="1" Min="-3.5878708362579346e+00" Max="1.9452548027038574e+00"/>
          <Range Index="2" Min="-1.8732147216796875e+00" Max="3.8579437732696533e+00"/>
          <Range Index="3" Min="3.2693585753440857e-01" Max="1.0000000000000000e+00"/>
          <Range Index="4" Min="-4.3914037942886353e-01" Max="1.0000000000000000e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="3" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="3" LossFunction="R" Initialization="X" Regularization="0" OutputFunction="I" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="3">
        -8.808196783e-01  -1.023488402e+00  -1.065184236e+00  1.274311423e+00  -4.125001132e-01  -2.404478379e-02  -3.169172257e-02  -1.962774843e-01  1.555639625e+00  5.432640314e-01  -7.590907812e-01  -2.515089214e-01  -1.265058994e+00  1.070929289e+00  2.812190056e-01  1.259637117e+00  1.004641891e+00  -1.109633327e+00  
      </Weights>
      <Biases Rows="6" Columns="1">
        2.521208227e-01  -9.427832812e-02  -1.073023006e-01  -2.457915097e-01  2.500514388e-01  -2.669024467e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="2" ActivationFunction="0">
      <Weights Rows="2" Columns="6">
        -3.156907558e-01  4.629475474e-01  -1.885494590e-01  -6.010822654e-01  -9.913679361e-01  -4.655615091e-01  -3.490910232e-01  2.392461710e-02  -6.761574745e-02  -2.490200698e-01  -4.356368780e-01  -3.344686329e-01  
      </Weights>
      <Biases Rows="2" Columns="1">
        2.072127014e-01  1.677230299e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
