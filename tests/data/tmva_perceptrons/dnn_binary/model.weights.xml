<?xml version="1.0"?>
<MethodSetup Method="DNN::net">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Thu Dec 31 12:20:49 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="3.59909534e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="Yes">N</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="Layout" modified="Yes">TANH|5,RELU|N+1,SOFTSIGN|3,LINEAR</Option>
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
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="1">
    <Transform Name="Normalize" UseOffsetOrNot="UseOffset">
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
      <Class ClassIndex="0">
        <Ranges>
          <Range Index="0" Min="-1.4239745140075684e+00" Max="1.2081921100616455e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="2.8097078800201416e+00"/>
          <Range Index="2" Min="-6.4546149969100952e-01" Max="3.1936628818511963e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="1">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-5.6273865699768066e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
        </Ranges>
      </Class>
      <Class ClassIndex="2">
        <Ranges>
          <Range Index="0" Min="-1.4288387298583984e+00" Max="4.4129476547241211e+00"/>
          <Range Index="1" Min="-7.9932479858398438e+00" Max="3.5955355167388916e+00"/>
          <Range Index="2" Min="-1.6672834157943726e+00" Max="3.4814901351928711e+00"/>
        </Ranges>
      </Class>
    </Transform>
  </Transformations>
  <MVAPdfs/>
  <Weights InputWidth="3" Depth="4" LossFunction="C" OutputFunction="S">
    <Layer ActivationFunction="3">
      <Weights rows="5" cols="3">
        -9.5780022442340851e-02 -1.4814203977584839e-01 1.5719492435455322e+00 6.4648085832595825e-01 8.3964687585830688e-01 -2.7785432338714600e-01 -1.1532801389694214e+00 -5.9747004508972168e-01 -6.1725091934204102e-01 3.9713862538337708e-01 -5.3965888917446136e-02 -6.9488614797592163e-01 -7.7626240253448486e-01 -1.1367206573486328e+00 -1.0625673532485962e+00 
      </Weights>
      <Biases rows="5" cols="1">
        7.1495138108730316e-02 4.5271869748830795e-02 3.7053320556879044e-02 8.4795124828815460e-02 -4.6350985765457153e-02 
      </Biases>
    </Layer>
    <Layer ActivationFunction="1">
      <Weights rows="4" cols="5">
        -1.0176396369934082e+00 -1.3598327338695526e-01 -1.1556332111358643e+00 -7.9788517951965332e-01 -5.9387284517288208e-01 9.7024530172348022e-01 -3.5129222273826599e-01 1.0425320863723755e+00 1.7192812636494637e-02 -6.9307827949523926e-01 7.9614663124084473e-01 2.6886241510510445e-02 -2.6674303412437439e-01 5.7178441435098648e-02 -3.9887842535972595e-01 8.1739115715026855e-01 -1.5740826129913330e+00 4.2431727051734924e-01 -4.4105482101440430e-01 -7.5459957122802734e-01 
      </Weights>
      <Biases rows="4" cols="1">
        -7.4821665883064270e-02 -2.6084985584020615e-02 2.8470488265156746e-02 -2.7146626263856888e-02 
      </Biases>
    </Layer>
    <Layer ActivationFunction="5">
      <Weights rows="3" cols="4">
        -4.2301422357559204e-01 -6.4556084573268890e-02 1.2298521995544434e+00 -1.0225811004638672e+00 -4.6561351418495178e-01 7.8869515657424927e-01 -5.5062703788280487e-02 6.1810803413391113e-01 -5.0813162326812744e-01 -1.2282460927963257e+00 -8.2420903444290161e-01 1.5547266602516174e-01 
      </Weights>
      <Biases rows="3" cols="1">
        3.3391651511192322e-01 -2.2954002022743225e-01 1.7695596814155579e-01 
      </Biases>
    </Layer>
    <Layer ActivationFunction="0">
      <Weights rows="1" cols="3">
        -1.2302466630935669e+00 7.6796358823776245e-01 -5.7225579023361206e-01 
      </Weights>
      <Biases rows="1" cols="1">
        -2.5682207942008972e-01 
      </Biases>
    </Layer>
  </Weights>
</MethodSetup>
