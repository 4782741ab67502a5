<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:11 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.01971626e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N(x2,x0,_REARRANGE_)+P(x3,x1,_REARRANGE_)</Option>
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
  <Variables NVar="4">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="2">
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
      <Selection>
        <Input NInputs="2">
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Variable" Label="x0" Expression="x0"/>
        </Input>
        <Output NOutputs="2">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
          <Range Index="1" Min="-1.2925146818161011e+00" Max="1.2827146053314209e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-5.7566790580749512e+00" Max="4.6758270263671875e+00"/>
          <Range Index="1" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
          <Range Index="1" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
        </Ranges>
      </Class>
    </Transform>
    <Transform Name="PCA">
      <Selection>
        <Input NInputs="2">
          <Input Type="Variable" Label="x3" Expression="x3"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
        </Input>
        <Output NOutputs="2">
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x3" Expression="x3"/>
        </Output>
      </Selection>
      <Statistics Class="Signal" ClassIndex="0" NRows="2">
        1.85862268e+00 -4.00514935e-01 
      </Statistics>
      <Statistics Class="Background" ClassIndex="1" NRows="2">
        8.14788342e-01 -1.47852962e-01 
      </Statistics>
      <Statistics Class="Combined" ClassIndex="2" NRows="2">
        1.33670551e+00 -2.74183949e-01 
      </Statistics>
      <Eigenvectors Class="Signal" ClassIndex="0" NRows="2" NCols="2">
        1.01516819e-01 -9.94833823e-01 9.94833823e-01 1.01516819e-01 
      </Eigenvectors>
      <Eigenvectors Class="Background" ClassIndex="1" NRows="2" NCols="2">
        7.45756131e-02 -9.97215362e-01 9.97215362e-01 7.45756131e-02 
      </Eigenvectors>
      <Eigenvectors Class="Combined" ClassIndex="2" NRows="2" NCols="2">
        7.40987398e-02 -9.97250910e-01 9.97250910e-01 7.40987398e-02 
      </Eigenvectors>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="4" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="4" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="4">
        -7.488037944e-01  -1.223590374e+00  -1.169776320e+00  3.077917993e-01  9.710454941e-01  -7.605084777e-01  -2.161682993e-01  -3.752973080e-01  -5.621891469e-02  -2.359002680e-01  1.060310841e+00  9.487491846e-01  3.546764851e-01  -6.782829762e-01  -4.831900299e-01  -9.871929884e-02  -1.153102994e+00  1.122102976e+00  2.102093995e-01  4.425809681e-01  8.369846940e-01  1.030400991e+00  -1.483022571e+00  9.296791255e-02  
      </Weights>
      <Biases Rows="6" Columns="1">
        7.017669827e-02  1.815103740e-01  2.961242199e-01  1.286109835e-01  6.619469821e-02  2.853979766e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -1.928675622e-01  -4.184561968e-01  -1.405376911e+00  4.261963442e-02  -9.432814121e-01  -1.252581179e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        -2.200652063e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
