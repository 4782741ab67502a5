<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.1.0 [262400]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:42 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.09798813e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">20</Option>
    <Option name="HiddenLayers" modified="Yes">N+1,3</Option>
    <Option name="NeuronType" modified="Yes">sigmoid</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    
    <Option name="NeuronInputType" modified="No">sum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="No">BP</Option>
    <Option name="LearningRate" modified="No">2.000000e-02</Option>
    <Option name="DecayRate" modified="No">1.000000e-02</Option>
    <Option name="TestRate" modified="Yes">5</Option>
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
  
  <Transformations NTransformations="1">
    <Transform Name="Normalize" NVariables="3" NTargets="0">
      
      <Class ClassIndex="0">
        <Variables><Variable VarIndex="0" Min="-1.4239745140075684e+00" Max="1.2081921100616455e+00"/><Variable VarIndex="1" Min="-7.9932479858398438e+00" Max="2.8097078800201416e+00"/><Variable VarIndex="2" Min="-6.4546149969100952e-01" Max="3.1936628818511963e+00"/></Variables><Targets></Targets>
      </Class>
      <Class ClassIndex="1">
        <Variables><Variable VarIndex="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/><Variable VarIndex="1" Min="-5.6273865699768066e+00" Max="3.5955355167388916e+00"/><Variable VarIndex="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/></Variables><Targets></Targets>
      </Class>
      <Class ClassIndex="2">
        <Variables><Variable VarIndex="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/><Variable VarIndex="1" Min="-7.9932479858398438e+00" Max="3.5955355167388916e+00"/><Variable VarIndex="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/></Variables><Targets></Targets>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights NLayers="4">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="4">
          6.4486597215869870e-02 -2.2145040235876174e+00 6.4050679543013578e-01 1.2314985655143234e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -8.2015217080550273e-01 -1.2178679921046600e+00 3.8585004891916366e-02 2.9507437587797170e-01 
        </Neuron>
        <Neuron NSynapses="4">
          1.6660540664970045e+00 1.0213934543988390e+00 1.7002019313138823e+00 -2.5475104854554393e+00 
        </Neuron>
        <Neuron NSynapses="4">
          -1.4934941653066152e+00 -1.6494684197834497e+00 -1.0929602495914588e+00 -2.3306477146658408e-01 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="5">
        <Neuron NSynapses="3">
          -1.4728486985948879e+00 -1.9468068835191261e+00 -6.0858975627471369e-02 
        </Neuron>
        <Neuron NSynapses="3">
          1.1674279599794757e+00 -2.2303876840235017e+00 -1.1972614428912245e+00 
        </Neuron>
        <Neuron NSynapses="3">
          2.0717538600103141e-02 -3.3326455869806004e-01 6.9870710417188497e-01 
        </Neuron>
        <Neuron NSynapses="3">
          -2.1267765293805505e+00 5.1893327250316257e-01 -1.1029220720060005e+00 
        </Neuron>
        <Neuron NSynapses="3">
          4.7051604293974220e-01 6.9842660901370235e-01 2.6489582917209842e-01 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="4">
        <Neuron NSynapses="1">
          2.1312555981994201e+00 
        </Neuron>
        <Neuron NSynapses="1">
          -2.8150475944297648e+00 
        </Neuron>
        <Neuron NSynapses="1">
          9.6608214951591409e-01 
        </Neuron>
        <Neuron NSynapses="1">
          -3.2539696218142722e-01 
        </Neuron>
      </Layer>
      <Layer Index="3" NNeurons="1">
        <Neuron NSynapses="0"/>
      </Layer>
    
  </Weights>
</MethodSetup>
