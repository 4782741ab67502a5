<?xml version="1.0"?>
<MethodSetup Method="DNN::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.12/06 [396294]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:44 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.66291952e-01"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="Layout" modified="Yes">TANH|4,LINEAR</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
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
  <Classes NClass="1">
    <Class Name="Regression" Index="0"/>
  </Classes>
  <Targets NTrgt="2">
    <Target TargetIndex="0" Expression="t0" Label="t0" Title="t0" Unit="" Internal="t0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Target TargetIndex="1" Expression="t1" Label="t1" Title="t1" Unit="" Internal="t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Targets>
  <Transformations NTransformations="1">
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
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-5.8623547554016113e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.8469505310058594e+00" Max="3.4814901351928711e+00"/>
          <Range Index="3" Min="1.0469520568847656e+01" Max="3.2023162841796875e+01"/>
          <Range Index="4" Min="-2.9877669811248779e+00" Max="6.8036718368530273e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights InputWidth="3" Depth="2" LossFunction="R" OutputFunction="I">
    <Layer ActivationFunction="3">
      <Weights rows="4" cols="3">
        -6.1992913484573364e-01 -1.1522490978240967e+00 2.0730687677860260e-01 1.3067194223403931e+00 -9.0892069041728973e-02 -6.4464706182479858e-01 -1.9743981361389160e+00 8.1349265575408936e-01 -6.9078341126441956e-02 -1.0895626544952393e+00 -4.8988237977027893e-01 9.0010559558868408e-01 
      </Weights>
      <Biases rows="4" cols="1">
        -3.3878913521766663e-01 -3.3944986760616302e-02 -2.5127384066581726e-01 1.2619818747043610e-01 
      </Biases>
    </Layer>
    <Layer ActivationFunction="0">
      <Weights rows="2" cols="4">
        -6.7404705286026001e-01 -2.1741850674152374e-01 -5.6116431951522827e-01 -1.7913743853569031e-02 7.2287786006927490e-01 -1.5265628695487976e-01 -5.2068859338760376e-01 2.2942844033241272e-01 
      </Weights>
      <Biases rows="2" cols="1">
        -2.5621589273214340e-02 2.8000777587294579e-02 
      </Biases>
    </Layer>
  </Weights>
</MethodSetup>
