<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:45 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="9.93967056e-04"/>
    <Info name="AnalysisType" value="Regression"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">1</Option>
    <Option name="HiddenLayers" modified="Yes">3</Option>
    <Option name="NeuronType" modified="No">sigmoid</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="EstimatorType" modified="No">MSE</Option>
    <Option name="NeuronInputType" modified="Yes">sqsum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="No">BP</Option>
    <Option name="LearningRate" modified="Yes">1.000000e-09</Option>
    <Option name="DecayRate" modified="No">1.000000e-02</Option>
    <Option name="TestRate" modified="No">10</Option>
    <Option name="EpochMonitoring" modified="No">False</Option>
    <Option name="Sampling" modified="No">1.000000e+00</Option>
    <Option name="SamplingEpoch" modified="No">1.000000e+00</Option>
    <Option name="SamplingImportance" modified="No">1.000000e+00</Option>
    <Option name="SamplingTraining" modified="No">True</Option>
    <Option name="SamplingTesting" modified="No">False</Option>
    <Option name="ResetStep" modified="No">50</Option>
    <Option name="Tau" modified="No">3.000000e+00</Option>
    <Option name="BPMode" modified="No">sequential</Option>
    <Option name="BatchSize" modified="No">-1</Option>
    <Option name="ConvergenceImprove" modified="No">1.000000e-30</Option>
    <Option name="ConvergenceTests" modified="No">-1</Option>
    <Option name="UseRegulator" modified="No">False</Option>
    <Option name="UpdateLimit" modified="No">10000</Option>
    <Option name="CalculateErrors" modified="No">False</Option>
    <Option name="WeightRange" modified="No">1.000000e+00</Option>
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
  <Weights>
    <Layout NLayers="3">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="3">
          2.0319119599714003e-01 -1.7171005018696885e+00 8.3259126773640613e-01 
        </Neuron>
        <Neuron NSynapses="3">
          1.3597961215614365e+00 -8.3638102642698720e-01 -1.5146856846990389e+00 
        </Neuron>
        <Neuron NSynapses="3">
          4.3310354272604115e-02 2.7724530307233336e-01 1.5717878303293975e+00 
        </Neuron>
        <Neuron NSynapses="3">
          -2.5175156954537986e-01 1.5851724119947430e+00 -1.9250079236404167e+00 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="4">
        <Neuron NSynapses="2">
          -1.4976596397433424e+00 -1.8374772173215548e+00 
        </Neuron>
        <Neuron NSynapses="2">
          -1.1710299895462759e+00 -1.0084470777059589e+00 
        </Neuron>
        <Neuron NSynapses="2">
          -1.7941326907870452e+00 -1.6257943066189311e+00 
        </Neuron>
        <Neuron NSynapses="2">
          -2.3676218559377568e-01 7.7929433634903389e-01 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="2">
        <Neuron NSynapses="0"/>
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
  </Weights>
</MethodSetup>
