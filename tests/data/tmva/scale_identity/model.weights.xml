<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:44 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.19299889e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">S,I</Option>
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
    <Transform Name="Normalize" UseOffsetOrNot="NoOffset">
      <Selection>
        <Input NInputs="4">
          <Input Type="Variable" Label="x0" Expression="x0"/>
          <Input Type="Variable" Label="x1" Expression="x1"/>
          <Input Type="Variable" Label="x2" Expression="x2"/>
          <Input Type="Variable" Label="x3" Expression="x3"/>
        </Input>
        <Output NOutputs="4">
          <Output Type="Variable" Label="x0" Expression="x0"/>
          <Output Type="Variable" Label="x1" Expression="x1"/>
          <Output Type="Variable" Label="x2" Expression="x2"/>
          <Output Type="Variable" Label="x3" Expression="x3"/>
        </Output>
      </Selection>
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.2925146818161011e+00" Max="1.2827146053314209e+00"/>
          <Range Index="1" Min="-6.6592369079589844e+00" Max="5.9203081130981445e+00"/>
          <Range Index="2" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
          <Range Index="3" Min="-4.3968811631202698e-01" Max="1.1979995727539062e+01"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
          <Range Index="1" Min="-5.8104443550109863e+00" Max="5.3706712722778320e+00"/>
          <Range Index="2" Min="-5.7566790580749512e+00" Max="4.6758270263671875e+00"/>
          <Range Index="3" Min="-3.2837876677513123e-01" Max="3.5875711441040039e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-1.3789408206939697e+00" Max="5.2663764953613281e+00"/>
          <Range Index="1" Min="-6.6592369079589844e+00" Max="5.9203081130981445e+00"/>
          <Range Index="2" Min="-7.2682647705078125e+00" Max="4.9984970092773438e+00"/>
          <Range Index="3" Min="-4.3968811631202698e-01" Max="1.1979995727539062e+01"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NetDepth="2" InputDepth="1" InputHeight="1" InputWidth="4" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="4" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="6" ActivationFunction="3">
      <Weights Rows="6" Columns="4">
        -4.093410373e-01  -1.048592806e+00  -1.450979710e+00  -3.739280701e-01  1.240506887e+00  -5.950750113e-01  -3.844394386e-01  -1.037030220e+00  6.244652718e-02  -3.187649548e-01  1.009626627e+00  3.159170151e-01  5.272853374e-01  -6.565131545e-01  -6.959573627e-01  -5.934535861e-01  -7.190902233e-01  1.457842946e+00  -4.293559119e-02  -2.863481939e-01  1.125366926e+00  1.218397379e+00  -1.572141647e+00  -7.556222677e-01  
      </Weights>
      <Biases Rows="6" Columns="1">
        1.009337604e-02  5.181768537e-02  5.919650570e-02  2.993156947e-02  2.952171490e-02  2.210057341e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -4.523369670e-01  -9.791868925e-01  -1.082168698e+00  -3.336583674e-01  -7.447635531e-01  -3.818195462e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        -1.639727503e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
