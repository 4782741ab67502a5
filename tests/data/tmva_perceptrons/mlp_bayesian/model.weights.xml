<?xml version="1.0"?>
<MethodSetup Method="MLP::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:51 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="2.32610703e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="NCycles" modified="Yes">20</Option>
    <Option name="HiddenLayers" modified="Yes">2</Option>
    <Option name="NeuronType" modified="No">sigmoid</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="EstimatorType" modified="No">CE</Option>
    <Option name="NeuronInputType" modified="No">sum</Option>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">D</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="TrainingMethod" modified="Yes">BFGS</Option>
    <Option name="LearningRate" modified="No">2.000000e-02</Option>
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
    <Option name="UseRegulator" modified="Yes">True</Option>
    <Option name="UpdateLimit" modified="No">10000</Option>
    <Option name="CalculateErrors" modified="Yes">True</Option>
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
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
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
        2.150638224690351e+00 -9.491737834149150e-02 -2.492817294304542e-01 -9.491737834149150e-02 5.418807332265344e-01 -1.077256765817175e-01 -2.492817294304542e-01 -1.077256765817175e-01 1.401450272354359e+00 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        1.441667575785635e+00 -1.486253375077130e-01 -4.947502720505911e-01 -1.486253375077130e-01 5.731338537738424e-01 -1.026675066898001e-01 -4.947502720505911e-01 -1.026675066898001e-01 1.562393116863340e+00 
      </Matrix>
      <Matrix Rows="3" Columns="3">
        1.474518275262077e+00 -1.298937123338950e-01 -2.313619040485094e-01 -1.298937123338950e-01 5.552618482599498e-01 -9.732121444319147e-02 -2.313619040485094e-01 -9.732121444319147e-02 1.302294710740160e+00 
      </Matrix>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights>
    <Layout NLayers="3">
      <Layer Index="0" NNeurons="4">
        <Neuron NSynapses="2">
          -5.8132431507904014e-01 2.6620971360083545e+00 
        </Neuron>
        <Neuron NSynapses="2">
          2.0536805381657386e+00 1.3769616016419295e-01 
        </Neuron>
        <Neuron NSynapses="2">
          -1.0952433304473044e+00 -1.7651804188446696e+00 
        </Neuron>
        <Neuron NSynapses="2">
          -2.5058884832179054e+00 2.9765687031295949e+00 
        </Neuron>
      </Layer>
      <Layer Index="1" NNeurons="3">
        <Neuron NSynapses="1">
          -2.3368862667489315e-01 
        </Neuron>
        <Neuron NSynapses="1">
          -2.7510860725115913e+00 
        </Neuron>
        <Neuron NSynapses="1">
          9.3965286786421398e-01 
        </Neuron>
      </Layer>
      <Layer Index="2" NNeurons="1">
        <Neuron NSynapses="0"/>
      </Layer>
    </Layout>
    <InverseHessian NElements="121" NRows="11" NCols="11">
      <Row Index="0">
        3.8975585275180583e+02 3.3090290136097318e+00 -8.9313444966377824e+02 -3.5949355622214130e+00 4.2538724218088930e+02 4.1870930469885081e-01 -1.7014235223606343e+02 -2.5648519406662231e+00 -1.6872505334336745e+02 2.9938582167124124e+00 1.1967735940421909e+00 
      </Row>
      <Row Index="1">
        3.3090290136096625e+00 2.0003503728333736e+00 -5.7722077928852737e+00 -1.1625772792036373e-02 3.1089714672372502e+00 -1.1835199826307157e+00 2.4292897218902318e+00 2.1268869582955845e+00 -1.1509208640638982e+00 7.2450320791198619e-01 -2.7968986053206046e-01 
      </Row>
      <Row Index="2">
        -8.9313444966377824e+02 -5.7722077928855278e+00 3.4312651825179764e+03 1.4945348792112533e+01 -1.6102783943390282e+03 -1.0291616173682360e+01 9.9208307700887576e+02 2.6303230303753242e+01 6.2186957410948173e+02 -1.7022965639092777e+00 -7.4126453933070788e+00 
      </Row>
      <Row Index="3">
        -3.5949355622214201e+00 -1.1625772792038969e-02 1.4945348792112545e+01 2.1256470740599270e-01 -7.4450233183820842e+00 -9.2688332610009236e-02 9.8716566009062845e-01 3.1995931522777965e-01 2.6331886906418314e+00 1.3192711961762568e-02 -6.0628519145388783e-02 
      </Row>
      <Row Index="4">
        4.2538724218088890e+02 3.1089714672373550e+00 -1.6102783943390268e+03 -7.4450233183820718e+00 9.3698358031645262e+02 2.6959072077839230e+00 -5.3922690965005791e+02 -1.0333604503290687e+01 -2.9302175718263754e+02 -3.7270813706422323e-01 4.1972694738211045e+00 
      </Row>
      <Row Index="5">
        4.1870930469891210e-01 -1.1835199826307132e+00 -1.0291616173682543e+01 -9.2688332610010804e-02 2.6959072077840052e+00 9.8649167408478533e-01 -1.5032929662243459e+00 -1.6404583208524413e+00 -1.5447360884878316e+00 -4.6843965672212118e-01 2.2799096477891895e-01 
      </Row>
      <Row Index="6">
        -1.7014235223606107e+02 2.4292897218902558e+00 9.9208307700886860e+02 9.8716566009060414e-01 -5.3922690965005484e+02 -1.5032929662243357e+00 1.6887796204982083e+03 6.3435362677713698e+00 3.3825360895668206e+02 2.7562766816304216e+00 -6.3061469119929126e-01 
      </Row>
      <Row Index="7">
        -2.5648519406663208e+00 2.1268869582955809e+00 2.6303230303753558e+01 3.1995931522778254e-01 -1.0333604503290836e+01 -1.6404583208524417e+00 6.3435362677713911e+00 3.3035153225774407e+00 4.4494235389784427e+00 8.7451476143205120e-01 -3.4065769266652451e-01 
      </Row>
      <Row Index="8">
        -1.6872505334336716e+02 -1.1509208640639357e+00 6.2186957410948060e+02 2.6331886906418256e+00 -2.9302175718263732e+02 -1.5447360884877988e+00 3.3825360895668314e+02 4.4494235389783858e+00 1.3670749599217180e+02 -3.6223611904895048e-01 -1.1089194227623205e+00 
      </Row>
      <Row Index="9">
        2.9938582167123875e+00 7.2450320791198675e-01 -1.7022965639091936e+00 1.3192711961763498e-02 -3.7270813706425798e-01 -4.6843965672212262e-01 2.7562766816304052e+00 8.7451476143205320e-01 -3.6223611904893804e-01 4.5986811918824722e-01 -1.6750658058674667e-01 
      </Row>
      <Row Index="10">
        1.1967735940422055e+00 -2.7968986053205963e-01 -7.4126453933071250e+00 -6.0628519145389081e-02 4.1972694738211276e+00 2.2799096477891873e-01 -6.3061469119930802e-01 -3.4065769266652396e-01 -1.1089194227623305e+00 -1.6750658058674625e-01 1.4400008290632055e-01 
      </Row>
    </InverseHessian>
  </Weights>
</MethodSetup>
