<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:00 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.73468590e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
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
    <Variable VarIndex="0" Expression="x" Label="x" Title="[0]" Unit="" Internal="x[0]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x" Label="x" Title="[1]" Unit="" Internal="x[1]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x" Label="x" Title="[2]" Unit="" Internal="x[2]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x" Label="x" Title="[3]" Unit="" Internal="x[3]" Type="F[]" Min="3.40282347e+38" Max="-3.40282347e+38"/>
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
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
          <Input Type="Variable" Label="x" Expression="x"/>
        </Input>
        <Output NOutputs="4">
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
          <Output Type="Variable" Label="x" Expression="x"/>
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
        -5.490749478e-01  -1.045866728e+00  -1.433253765e+00  -1.531982422e-01  1.043981075e+00  -5.322179794e-01  -3.662786186e-01  -8.747295141e-01  -2.589471266e-02  -2.679258287e-01  1.024621010e+00  5.477570295e-01  3.578201234e-01  -5.920843482e-01  -6.851986051e-01  -3.870761096e-01  -8.976126313e-01  1.461578012e+00  -4.417577013e-02  -1.293337494e-01  8.512626290e-01  1.319651246e+00  -1.515771627e+00  -6.014990807e-01  
      </Weights>
      <Biases Rows="6" Columns="1">
        -4.628640413e-02  5.464111641e-02  -7.199094445e-02  5.581342150e-03  1.124176476e-02  1.548384279e-01  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="6">
        -4.072075188e-01  -1.011397362e+00  -1.073669195e+00  -3.392500281e-01  -7.490128279e-01  -3.826898336e-01  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.632872410e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
